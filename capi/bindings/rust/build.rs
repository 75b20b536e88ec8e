//! Links an installed liboptstep, or else builds the sources that the crate carries.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    let version = env!("CARGO_PKG_VERSION");
    // `statik` applies outside /usr alone, where the loader would not find a shared library.
    let installed =
        pkg_config::Config::new().range_version(version.."2").statik(true).probe("optstep");
    match installed {
        // Cargo copies an archive into the crate, so a new install must rebuild it.
        Ok(library) => library.link_paths.iter().for_each(|directory| {
            let archive = directory.join("liboptstep.a");
            if archive.exists() {
                watch(&archive);
            }
        }),
        Err(_) => link_statically(&build_sources().join("lib")),
    }
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// Returns the prefix of the install.
fn build_sources() -> PathBuf {
    // Cargo shows this only if the build fails.
    eprintln!(
        "pkg-config finds no optstep, so it is built from source. On Debian that needs:\n  \
         apt install make libxsimd-dev nlohmann-json3-dev libxxhash-dev"
    );
    // In the repository these are links. `cargo package` and `cargo vendor` copy what they name.
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("library");
    let c_layer = root.join("capi").read_dir().expect("library/capi should be a folder");
    c_layer
        .flatten()
        .filter(|entry| entry.file_name() != "bindings")
        .map(|entry| entry.path())
        .chain(["CMakeLists.txt", "cmake", "include", "src"].map(|name| root.join(name)))
        .for_each(|source| watch(&source));
    println!("cargo::rerun-if-env-changed=OPTSTEP_ISAS");
    let mut config = cmake::Config::new(root);
    if env::var("TARGET") != env::var("HOST") {
        // Debian files xsimd, which is only headers, under the host's CPU.
        config
            .define("CMAKE_PREFIX_PATH", format!("/usr/lib/{}-linux-gnu/cmake", env::consts::ARCH));
    }
    config
        .profile("Release")
        .define("CMAKE_INSTALL_LIBDIR", "lib")
        .define("OPTSTEP_MPI", "OFF")
        .define("OPTSTEP_ISAS", env::var("OPTSTEP_ISAS").unwrap_or_default())
        .build()
}

/// Reads the runtime's libraries from the .pc file itself, since pkg-config declines to run in a
/// cross-build and splits a path at a space.
fn link_statically(libdir: &Path) {
    println!("cargo::rustc-link-search=native={}", libdir.display());
    println!("cargo::rustc-link-lib=static=optstep");
    let pc_file = fs::read_to_string(libdir.join("pkgconfig/optstep.pc"))
        .expect("the install should hold optstep.pc");
    let runtime = pc_file.lines().filter_map(|line| line.strip_prefix("Libs.private:"));
    for flag in runtime.flat_map(str::split_whitespace) {
        if let Some(name) = flag.strip_prefix("-l") {
            println!("cargo::rustc-link-lib={name}");
        } else if let Some(directory) = flag.strip_prefix("-L") {
            println!("cargo::rustc-link-search=native={directory}");
        }
    }
}

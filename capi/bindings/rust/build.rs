//! Links an installed liboptstep, or else builds the one in this checkout.

use std::path::{Path, PathBuf};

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
        Err(_) => link_statically(&build_checkout().join("lib/pkgconfig/optstep.pc")),
    }
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

/// Returns the prefix of the install.
fn build_checkout() -> PathBuf {
    // Cargo shows this only if the build fails.
    eprintln!(
        "pkg-config finds no optstep, so it is built from source. On Debian that needs:\n  \
         apt install cmake g++ make pkg-config libxsimd-dev nlohmann-json3-dev libxxhash-dev"
    );
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..");
    let c_layer = root.join("capi").read_dir().expect("a checkout of optstep");
    c_layer
        .flatten()
        .filter(|entry| entry.file_name() != "bindings")
        .map(|entry| entry.path())
        .chain(["CMakeLists.txt", "cmake", "include", "src"].map(|name| root.join(name)))
        .for_each(|source| watch(&source));
    cmake::Config::new(root)
        .profile("Release")
        .define("CMAKE_INSTALL_LIBDIR", "lib")
        .define("OPTSTEP_MPI", "OFF")
        .build()
}

/// Emits the flags itself, since pkg-config's would be dynamic for a target directory in /usr.
fn link_statically(pc_file: &Path) {
    let library = pkg_config::Config::new()
        .statik(true)
        .cargo_metadata(false)
        .probe(&pc_file.to_string_lossy())
        .unwrap_or_else(|error| panic!("{error}"));
    for directory in library.link_paths {
        println!("cargo::rustc-link-search=native={}", directory.display());
    }
    for name in library.libs {
        let kind = if name == "optstep" { "static" } else { "dylib" };
        println!("cargo::rustc-link-lib={kind}={name}");
    }
}

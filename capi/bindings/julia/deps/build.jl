# Builds the library into deps/usr, unless one is installed.

using LibGit2: LibGit2, GitCommit, GitHash, GitRevWalker, GitTree
using Libdl
using Pkg

include("../src/library.jl")

const PACKAGE_PATH = "capi/bindings/julia"

function has_package(repository, commit::GitHash, tree_hash)
    tree = GitTree(GitCommit(repository, commit))
    return haskey(tree, PACKAGE_PATH) && string(GitHash(tree[PACKAGE_PATH])) == tree_hash
end

function find_revision(repository, revision)
    branch = LibGit2.lookup_branch(repository, "origin/$revision", true)
    return GitHash(LibGit2.peel(GitCommit, @something branch LibGit2.GitObject(repository, revision)))
end

"""
The folder of the repository that this package came from. Pkg keeps only the package's own folder
and records no commit, so this clones it to `scratch`, at the newest commit with that folder.
"""
function repository_source(scratch)
    checkout = normpath(@__DIR__, "../../../..")
    isfile(joinpath(checkout, "include/optstep/opt.h")) && return checkout

    package = only(info for info in values(Pkg.dependencies()) if info.name == "Optstep")
    package.git_source === nothing && error("Optstep was not added from a git repository, so " *
        "its library's source is unknown. Install the library, or set OPTSTEP_LIBRARY.")
    LibGit2.with(LibGit2.clone(package.git_source, scratch)) do repository
        history = GitRevWalker(repository)
        LibGit2.push!(history, find_revision(repository, package.git_revision))
        for commit in history
            has_package(repository, commit, package.tree_hash) || continue
            return LibGit2.checkout!(repository, string(commit))
        end
        error("$(package.git_source) no longer has this version of Optstep; run Pkg.update()")
    end
    return scratch
end

function build(source, folder)
    isas = get(ENV, "OPTSTEP_ISAS", "")
    jobs = get(ENV, "CMAKE_BUILD_PARALLEL_LEVEL", Sys.CPU_THREADS)
    # CMake's message names any header that is missing, and the packages that have it.
    run(`cmake -S $source -B $folder -DCMAKE_BUILD_TYPE=Release -DOPTSTEP_MPI=OFF
        -DOPTSTEP_ISAS=$isas -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_INSTALL_BINDIR=lib`)
    run(`cmake --build $folder --parallel $jobs`)
    run(`cmake --install $folder --prefix $BUILT_PREFIX --strip`)
end

if named_library() === nothing && installed_library() === nothing
    Sys.which("cmake") === nothing && error("No optstep library is installed, and building one " *
        "needs CMake 4.4 and a C++23 compiler. On Debian:\n" *
        "  sudo apt install make libxsimd-dev nlohmann-json3-dev libxxhash-dev")
    mktempdir() do scratch
        build(repository_source(joinpath(scratch, "source")), joinpath(scratch, "build"))
    end
else
    rm(BUILT_PREFIX; recursive=true, force=true)
end

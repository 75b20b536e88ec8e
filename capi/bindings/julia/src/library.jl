# deps/build.jl includes this too.

const LIBRARY_FILE = Sys.iswindows() ? "liboptstep.dll" :
                     Sys.isapple() ? "liboptstep.1.dylib" : "liboptstep.so.1"
const BUILT_PREFIX = joinpath(dirname(@__DIR__), "deps", "usr")
const OLDEST_LIBRARY = v"1.1"

function version_of(library::Ptr)
    text = ccall(dlsym(library, :opt_version), Cstring, ())
    return VersionNumber(unsafe_string(text))
end

function is_usable(path)
    library = dlopen(path; throw_error=false)
    return library !== nothing && version_of(library) >= OLDEST_LIBRARY
end

"The library that OPTSTEP_LIBRARY names, or `nothing` if that is not set."
function named_library()
    setting = get(ENV, "OPTSTEP_LIBRARY", "")
    isempty(setting) && return nothing
    path = abspath(expanduser(setting))
    isdir(path) && (path = joinpath(path, LIBRARY_FILE))
    try
        found = version_of(dlopen(path))
        found >= OLDEST_LIBRARY || error("it is version $found, and $OLDEST_LIBRARY is needed")
    catch cause
        error("OPTSTEP_LIBRARY is \"$setting\": ", sprint(showerror, cause))
    end
    return path
end

"The library that the system's loader or pkg-config finds, or `nothing`."
function installed_library()
    is_usable(LIBRARY_FILE) && return LIBRARY_FILE
    Sys.which("pkg-config") !== nothing && success(`pkg-config --exists optstep`) || return nothing
    path = joinpath(only(Base.shell_split(read(`pkg-config --variable=libdir optstep`, String))),
        LIBRARY_FILE)
    return is_usable(path) ? path : nothing
end

"The library that Pkg.build has made, or `nothing`."
function built_library()
    path = joinpath(BUILT_PREFIX, "lib", LIBRARY_FILE)
    return is_usable(path) ? path : nothing
end

find_library() = @something named_library() built_library() installed_library() error("""
    Neither the system's loader nor pkg-config finds $LIBRARY_FILE, $OLDEST_LIBRARY or later.
    Build it with `using Pkg; Pkg.build("Optstep")`, or set the environment variable
    OPTSTEP_LIBRARY to its path.""")

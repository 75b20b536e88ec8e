const SONAME = "liboptstep.so.1"

liboptstep::String = SONAME

function __init__()
    global liboptstep = find_library()
end

loads(path) = dlopen(path; throw_error=false) !== nothing

function find_library()
    setting = get(ENV, "OPTSTEP_LIBRARY", "")
    if !isempty(setting)
        path = abspath(expanduser(setting))
        isdir(path) && (path = joinpath(path, SONAME))
        try
            dlopen(path)
        catch cause
            error("OPTSTEP_LIBRARY is \"$setting\": ", sprint(showerror, cause))
        end
        return path
    end
    loads(SONAME) && return SONAME
    if Sys.which("pkg-config") !== nothing && success(`pkg-config --exists optstep`)
        path = joinpath(readchomp(`pkg-config --variable=libdir optstep`), SONAME)
        loads(path) && return path
    end
    error("""
        Neither the system's loader nor pkg-config finds $SONAME.
        Install it from a checkout of optstep:
            cmake -S . -B build && cmake --build build && sudo cmake --install build && sudo ldconfig
        or set the environment variable OPTSTEP_LIBRARY to its path.""")
end

const LOADED = Optstep.C.Libdl.dlpath(Optstep.C.liboptstep)

find_library(setting) = withenv(Optstep.C.find_library, "OPTSTEP_LIBRARY" => setting)

@test find_library(LOADED) == abspath(LOADED)
@test samefile(find_library(dirname(LOADED)), LOADED)
@test_throws "OPTSTEP_LIBRARY is \"absent.so\"" find_library("absent.so")

quickstart = read(pkgdir(Optstep, "examples", "quickstart.jl"), String)
@test contains(read(pkgdir(Optstep, "README.md"), String), quickstart)
mktemp() do path, io
    redirect_stdout(() -> include_string(Module(), quickstart), io)
    @test read(seekstart(io), String) == "(weight = [1.0 -2.0 3.0], bias = [4.0])\n"
end

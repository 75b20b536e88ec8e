const LOADED = Optstep.C.Libdl.dlpath(Optstep.C.liboptstep)

find_library(setting) = withenv(Optstep.C.find_library, "OPTSTEP_LIBRARY" => setting)

@test find_library(LOADED) == abspath(LOADED)
@test samefile(find_library(dirname(LOADED)), LOADED)
@test_throws "OPTSTEP_LIBRARY is \"absent.so\"" find_library("absent.so")

@testset "the README shows $name" for name in readdir(pkgdir(Optstep, "examples"))
    @test contains(read(pkgdir(Optstep, "README.md"), String), read(pkgdir(Optstep, "examples", name), String))
end

output_of(example) = mktemp() do _, io
    redirect_stdout(() -> Base.include(Module(), pkgdir(Optstep, "examples", example)), io)
    read(seekstart(io), String)
end

@test output_of("quickstart.jl") == "(weight = [1.0 -2.0 3.0], bias = [4.0])\n"
@test output_of("lbfgs.jl") == "[1.0, 1.0]\n"

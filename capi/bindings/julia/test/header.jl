# Holds the package to opt.h, by translating the header to Julia.

const C = Optstep.C
const HEADER = joinpath(@__DIR__, "../../../../include/optstep/opt.h")
const C_TYPES = Dict("char" => :UInt8, "void" => :Cvoid, "size_t" => :Csize_t, "float" => :Float32,
    "double" => :Float64, "int32_t" => :Int32, "uint32_t" => :UInt32, "int64_t" => :Int64,
    "uint64_t" => :UInt64)

"Turn `const char **name` into `(:name, :(Ptr{Cstring}))`."
function declaration(text)
    constant, base, stars, name, extent = match(r"^\s*(const )?(\w+) (\**)(\w+)(?:\[(\d+)\])?\s*$", text)
    is_string = constant !== nothing && base == "char"
    type = is_string ? :Cstring : get(C_TYPES, base, Symbol(base))
    for _ in 1:length(stars)-is_string
        type = :(Ptr{$type})
    end
    return Symbol(name), extent === nothing ? type : :(NTuple{$(parse(Int, extent)),$type})
end

function test_header(header)
    signatures = map(eachmatch(r"\nOPT_API ([^(]+)\((.*?)\);"s, header)) do (head, list)
        name, result = declaration(head)
        arguments = [Expr(:(::), declaration(text)...) for text in split(list, ',') if text != "void"]
        :($name($(arguments...))::$result)
    end
    @test symdiff(signatures, C.SIGNATURES.args) == []

    for (body, name) in eachmatch(r"typedef struct \{(.*?);\s*\} (\w+);"s, header)
        T = getglobal(C, Symbol(name))
        fields = [(field, C.eval(type)) for (field, type) in declaration.(split(body, ';'))]
        @test collect(zip(fieldnames(T), fieldtypes(T))) == fields
    end
    for (name,) in eachmatch(r"typedef \w+ \(\*(\w+)\)", header)
        @test getglobal(C, Symbol(name)) === Ptr{Cvoid}
    end
    for (base, name) in eachmatch(r"typedef (\w+) (\w+);", header)
        @test getglobal(C, Symbol(name)) === eval(C_TYPES[base])
    end
    for (name, value) in eachmatch(r"(OPT_\w+)(?: = | )(\d+|\w+_MAX)", header)
        expected = endswith(value, "_MAX") ? typemax(UInt64) : parse(Int, value)
        @test getglobal(C, Symbol(name)) == expected
    end
    statuses = [Symbol(lowercase(name)) for (name,) in eachmatch(r"OPT_ERR_(\w+)", header)]
    @test collect(Optstep.ERROR_KINDS) == statuses

    sources = filter(!endswith("C.jl"), readdir(pkgdir(Optstep, "src"); join=true))
    wrappers = join(read.(sources, String))
    functions = [signature.args[1].args[1] for signature in signatures]
    unused = filter(name -> !contains(wrappers, Regex("C\\.$name\\b")), functions)
    # `kind` stands for the first, and the others are special cases of functions that are used.
    @test unused == [:opt_status_string, :opt_create, :opt_step, :opt_eval_params, :opt_save, :opt_load]
end

if isfile(HEADER)
    test_header(replace(read(HEADER, String), r"/\*.*?\*/"s => ""))
    @test Optstep.version() == pkgversion(Optstep)
else
    @test_skip "needs a checkout of optstep"
end

VERSION >= v"1.11" && @test isempty(Docs.undocumented_names(Optstep))

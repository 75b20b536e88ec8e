"The version of the library that is loaded."
version() = VersionNumber(unsafe_string(C.opt_version()))

function entries(at)
    pointers = Iterators.takewhile(!=(C_NULL), at(index) for index in Iterators.countfrom(0))
    return [unsafe_load(pointer) for pointer in pointers]
end

"Every rule of the library that is loaded, as `(; name, help)`."
rules() = map(entries(C.opt_rule_at)) do rule
    (name=Symbol(unsafe_string(rule.name)), help=unsafe_string(rule.help))
end

"""
    options([rule])

The options of a group with this rule, or else of the optimizer as a whole, as
`(; name, help, accepted, default, min, max, integer, creation_only, read_only, schedulable)`.
"""
function options(rule::Union{Name,Nothing}=nothing)
    list = entries(index -> C.opt_option_at(something(rule, C_NULL), index))
    isempty(list) && throw(ArgumentError("there is no rule $(repr(rule)); see Optstep.rules()"))
    return map(list) do option
        (
            name=Symbol(unsafe_string(option.name)),
            help=unsafe_string(option.help),
            accepted=unsafe_string(option.accepted),
            default=option.default_value,
            min=option.min,
            max=option.max,
            integer=option.flags & C.OPT_OPTION_INTEGER != 0,
            creation_only=option.flags & C.OPT_OPTION_CREATION_ONLY != 0,
            read_only=option.flags & C.OPT_OPTION_READ_ONLY != 0,
            schedulable=option.flags & C.OPT_OPTION_SCHEDULABLE != 0,
        )
    end
end

"""
    set_model!(opt, params)

Make `params` the optimizer's model. Tensors whose names remain keep their state. New arrays join
the first group that selects them, at step 0, and tensors that are gone are removed.
"""
function set_model!(opt::Optimizer, @nospecialize(params))
    old = Dict(tensor.name => tensor for tensor in opt.model.tensors)
    added = Description[]
    model = read_model(params) do name, @nospecialize(array)
        haskey(old, name) || return Tensor(last(push!(added, Description(opt.groups, name, array))))
        tensor = old[name]
        tensor.size == real_size(array) || throw(DimensionMismatch("\"$name\" had size " *
            "$(Tuple(tensor.size)) and has $(size(array)); call Optstep.remap_columns! first"))
        return Tensor(name, tensor.size, tensor.grad_type, tensor.scratch, tensor.rows, false)
    end
    names = Set(tensor.name for tensor in model.tensors)
    gone = Csize_t[index - 1 for (index, name) in enumerate(tensors(opt)) if name ∉ names]
    GC.@preserve added isempty(added) ||
        check(C.opt_add_tensors, opt, c_tensor.(added), length(added), sizeof(C.opt_tensor))
    isempty(gone) || check(C.opt_remove_tensors, opt, gone, length(gone))

    numbers = [number(opt, tensor.name) + 1 for tensor in model.tensors]
    renumber!(model.root, numbers)
    opt.model = Model(invpermute!(model.tensors, numbers), model.root)
    return weigh!(opt)
end

function renumber!(place::Place, numbers)
    place.tensor == 0 || (place.tensor = numbers[place.tensor])
    foreach(inner -> renumber!(inner, numbers), values(place.children))
end

"""
    add_group!(opt, group)

Add a [`Group`](@ref), which has first choice of the arrays that [`set_model!`](@ref) adds later.
"""
function add_group!(opt::Optimizer, group::Group)
    list = c_options(group.options)
    check(C.opt_add_group, opt, group.name, group.rule, list, length(list))
    pushfirst!(opt.groups, group)
    return opt
end

"Remove the group with this name, which must be empty."
function remove_group!(opt::Optimizer, name::Name)
    check(C.opt_remove_group, opt, name)
    filter!(group -> group.name != String(name), opt.groups)
    return opt
end

"""
    remap_columns!(opt, tensor, array, sources)

Tell the optimizer that `array` has replaced a tensor. Column `k` takes the state of the old column
`sources[k]`, or fresh state if that is 0, so one call clones, prunes and grows. At any other rank,
the columns run along the last dimension.
"""
function remap_columns!(opt::Optimizer, tensor, array::AbstractArray, sources)
    index = number(opt, tensor)
    described = opt.model.tensors[index+1]
    (; name), old_size = described, described.size
    isempty(old_size) && throw(ArgumentError("\"$name\" is a scalar, and has no columns"))
    new_size = [old_size[1:end-1]; length(sources)]
    real_size(array) == new_size || throw(DimensionMismatch(
        "$(length(sources)) sources give \"$name\" size $(Tuple(new_size)), not $(size(array))"))
    for source in sources
        0 <= source <= last(old_size) || throw(ArgumentError(
            "\"$name\" has columns 1:$(last(old_size)), but a source is $source"))
    end
    rows = Int64[source - 1 for source in sources]
    GC.@preserve array begin
        after = Ref(with_params(NO_BUFFERS, described, array))
        check(C.opt_remap_rows, opt, index, rows, length(rows), C_NULL, after, BUFFERS_SIZE)
    end
    described.size .= new_size
    return weigh!(opt)
end

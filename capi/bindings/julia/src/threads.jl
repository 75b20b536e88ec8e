const MAX_TASKS = 1024

function parallel_for(::Ptr{Cvoid}, tasks::Csize_t, task::C.opt_task, data::Ptr{Cvoid})
    run(index) = @ccall $task(data::Ptr{Cvoid}, index::Csize_t)::Cvoid
    # The library's frames must stay on their thread, and no interrupt may unwind through them.
    caller = current_task()
    was_sticky, caller.sticky = caller.sticky, true
    disable_sigint() do
        others = [Threads.@spawn run(index) for index in 1:Int(tasks)-1]
        tasks > 0 && run(0)
        foreach(wait, others)
    end
    caller.sticky = was_sticky
    return nothing
end

"""
    use_julia_threads!(opt, on=true)

Run every later step as tasks on Julia's threads in place of OpenMP's, with the same bits. This
suits a program whose other work keeps those threads busy.
"""
function use_julia_threads!(opt::Optimizer, on::Bool=true)
    run = @cfunction(parallel_for, Cvoid, (Ptr{Cvoid}, Csize_t, C.opt_task, Ptr{Cvoid}))
    threads = min(Threads.nthreads(:default), MAX_TASKS)
    check(C.opt_set_parallel_for, opt, on ? run : C_NULL, C_NULL, threads)
    opt.uses_julia_threads = on
    return opt
end

const ROUNDS = 21

function nanoseconds(f::F, calls) where {F}
    # The last contender has displaced our data from the caches.
    warm = time_ns() + 15_000_000
    while time_ns() < warm
        f()
    end
    start = time_ns()
    for _ in 1:calls
        f()
    end
    return (time_ns() - start) / calls
end

"For each round, the time of one call of each contender."
race(contenders, calls) = [map(f -> nanoseconds(f, calls), contenders) for _ in 1:ROUNDS]

median(f, rounds) = sort(map(f, rounds))[cld(length(rounds), 2)]

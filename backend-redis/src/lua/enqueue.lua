-- ARGV: groups of jobs. Returns what `enqueue` does.
return atomically(function() return enqueue(1) end)

-- ARGV: groups of jobs. Returns what `enqueue` does.
return enqueue(1)

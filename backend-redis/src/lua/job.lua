-- ARGV: id. Returns nothing, or the job's description.
local job = find(ARGV[1])
return job and fill_in_workers({ describe(job, state_of(job)) })[1]

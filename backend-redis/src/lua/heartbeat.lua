-- ARGV: worker, acknowledged exchange, lease, stopping. Returns whether it is live, and the time.
local worker = ARGV[1]
local recorded = redis.call('HGET', base .. 'worker:' .. worker, 'number')
if not recorded or not check_live(worker, recorded, ARGV[2]) then return { 0, now } end
redis.call('ZADD', base .. 'leases', now + ARGV[3], worker)
if ARGV[4] == '1' then mark_stopping(worker) end
return { 1, now }

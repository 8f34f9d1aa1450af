-- ARGV: limit. Returns how many jobs it deleted.
local ids = redis.call('ZRANGE', base .. 'expiry', '-inf', now, 'BYSCORE', 'LIMIT', 0, ARGV[1])
if #ids == 0 then return 0 end
for _, record in ipairs(fetch_all('jobs', ids)) do
  count(sub(record, 9, 9), (names(record)), -1)
end
for _, name in ipairs({ 'jobs', 'args', 'checkpoints', 'outputs' }) do apply('HDEL', name, ids) end
redis.call('ZREMRANGEBYRANK', base .. 'expiry', 0, #ids - 1)
flush()
return #ids

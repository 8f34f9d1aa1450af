-- ARGV: queues. For each that has a ready or scheduled job, returns its place among them, from 0, and the
-- time until the first is due. One command rules out many queues.
local TOGETHER, found = 20, {}
local lanes, scheduled = base .. 'lanes:', base .. 'scheduled:'
for first = 1, #ARGV, TOGETHER do
  local last, keys = math.min(first + TOGETHER - 1, #ARGV), {}
  for n = first, last do keys[#keys + 1], keys[#keys + 2] = lanes .. ARGV[n], scheduled .. ARGV[n] end
  for n = first, redis.call('EXISTS', unpack(keys)) > 0 and last or 0 do
    local due = call('EXISTS', 'lanes:' .. ARGV[n]) == 1 and now
      or tonumber(call('ZRANGE', 'scheduled:' .. ARGV[n], '0', '0', 'WITHSCORES')[2])
    if due then found[#found + 1] = { n - 1, math.min(math.max(due - now, 0), 2 ^ 48) } end
  end
end
return found

-- ARGV: queues. For each that has a ready or scheduled job, returns its place among them, from 0, and the
-- time until the first is due.
local fields, found = {}, {}
for n = 1, #ARGV do fields[n] = 'o' .. ARGV[n] end
for n, has_open_jobs in ipairs(fetch('counts', fields)) do
  if has_open_jobs then
    local due = call('EXISTS', 'lanes:' .. ARGV[n]) == 1 and now
      or tonumber(call('ZRANGE', 'scheduled:' .. ARGV[n], '0', '0', 'WITHSCORES')[2])
    if due then found[#found + 1] = { n - 1, math.min(math.max(due - now, 0), 2 ^ 48) } end
  end
end
return found

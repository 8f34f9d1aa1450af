-- ARGV: queue. Returns lanes that have jobs or are due to get some, and whether those are all.
local MOST = 1000
local lanes = call('SRANDMEMBER', 'lanes:' .. ARGV[1], MOST + 1)
local due = call('ZRANGE', 'scheduled:' .. ARGV[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST + 1)
local all = #lanes <= MOST and #due <= MOST
for _, member in ipairs(due) do lanes[#lanes + 1] = sub(member, 25) end
return { lanes, all and 1 or 0 }

-- ARGV: queue. Returns shelves that have jobs and places that are due to get some, and whether those are all.
local MOST = 1000
-- A kind has up to four shelves.
local shelves = call('SRANDMEMBER', 'lanes:' .. ARGV[1], 4 * MOST + 1)
local due = call('ZRANGE', 'scheduled:' .. ARGV[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST + 1)
local all = #shelves <= 4 * MOST and #due <= MOST
for _, member in ipairs(due) do shelves[#shelves + 1] = sub(member, 25) end
return { shelves, all and 1 or 0 }

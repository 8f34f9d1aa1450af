-- ARGV: worker, acknowledged exchange, number, the number as 8 bytes, whether to take a suspect;
-- then four lists, each led by its count: kinds, wants (queue, limit), checkpoints, settlements.
--
-- Returns nothing if the worker has no record. Otherwise: whether it is live; the stale ids, joined;
-- the time until a job is due; and of the claimed jobs their hold, their ids joined, and their
-- records, arguments and checkpoints.
local worker, number, token = ARGV[1], ARGV[3], ARGV[4]
local record, held = base .. 'worker:' .. worker, 'held:' .. worker
local last = redis.call('HMGET', record, 'number', 'stale', 'claimed')
if not last[1] then return false end
local live = check_live(worker, last[1], ARGV[2])

local kinds, wants, at = {}, {}, 6
for n = 1, tonumber(ARGV[at]) do kinds[n] = ARGV[at + n] end
at = at + 1 + #kinds
for n = 1, tonumber(ARGV[at]) do
  wants[n] = { queue = ARGV[at + 2 * n - 1], limit = tonumber(ARGV[at + 2 * n]) }
end
at = at + 1 + 2 * #wants

local stale, ids, hold = '', {}, token .. stamp
if tonumber(number) > tonumber(last[1]) then
  local refused = {}
  settle(save_checkpoints(at, refused), refused)
  flush()
  if live and #wants > 0 then ids = claim(wants, kinds, ARGV[5] == '1') end
  local holds = {}
  for n, id in ipairs(ids) do holds[2 * n - 1], holds[2 * n] = id, hold end
  apply('HSET', held, holds)
  stale = table.concat(refused)
  redis.call('HSET', record, 'number', number, 'stale', stale, 'claimed', table.concat(ids))
elseif number == last[1] then
  stale = last[2] or ''
  local claimed = {}
  for i = 1, #(last[3] or ''), 16 do claimed[#claimed + 1] = sub(last[3], i, i + 15) end
  for n, still in ipairs(fetch(held, claimed)) do
    if still then ids[#ids + 1], hold = claimed[n], still end
  end
end

local next_due = false
for _, want in ipairs(wants) do
  local first = redis.call('ZRANGE', base .. 'scheduled:' .. want.queue, 0, 0, 'WITHSCORES')[2]
  if first then next_due = math.min(math.max(first - now, 0), next_due or LATEST) end
end

return {
  live and 1 or 0, stale, next_due,
  hold, table.concat(ids), fetch_all('jobs', ids), fetch_all('args', ids), fetch('checkpoints', ids),
}

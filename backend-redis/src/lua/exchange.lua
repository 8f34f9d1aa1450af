-- ARGV: worker, acknowledged exchange, number, the number as 8 bytes, whether to take a suspect;
-- then four lists, each led by its count: kinds, wants (queue, limit, ahead), entries, settlements.
--
-- Returns nothing if the worker has no record. Otherwise: whether it is live; the stale ids, joined;
-- the time until a job is due; and of the claimed jobs their hold, their ids joined, and their
-- records, arguments and journals; the last may be empty.
local worker, number, token = ARGV[1], ARGV[3], ARGV[4]
local record, held = base .. 'worker:' .. worker, 'held:' .. worker
local last = redis.call('HMGET', record, 'number', 'stale', 'claimed')
if not last[1] then return false end
local live = check_live(worker, last[1], ARGV[2])

local kinds, wants, at = {}, {}, 6
for n = 1, tonumber(ARGV[at]) do kinds[n] = ARGV[at + n] end
at = at + 1 + #kinds
for n = 1, tonumber(ARGV[at]) do
  local i = at + 3 * n
  wants[n] = { queue = ARGV[i - 2], limit = tonumber(ARGV[i - 1]), ahead = tonumber(ARGV[i]) }
end
at = at + 1 + 3 * #wants

---@type string[]
local ids = {}
local claimed, stale, hold, behind = { ids = ids, records = {}, args = {} }, '', token .. stamp, false
if tonumber(number) > tonumber(last[1]) then
  local refused = {}
  settle(add_entries(at, refused), refused)
  behind = live and catch_up()
  behind = unblock_and_send() or behind
  if live and #wants > 0 then claim(wants, kinds, ARGV[5] == '1', claimed) end
  local holds = {}
  for n, id in ipairs(ids) do holds[2 * n - 1], holds[2 * n] = id, hold end
  apply('HSET', held, holds)
  stale = table.concat(refused)
  redis.call('HSET', record, 'number', number, 'stale', stale, 'claimed', table.concat(ids))
elseif number == last[1] then
  stale, behind = last[2] or '', redis.call('EXISTS', base .. 'unblocks') == 1
  local earlier = split_ids(last[3] or '')
  for n, still in ipairs(fetch(held, earlier)) do
    if still then ids[#ids + 1], hold = earlier[n], still end
  end
  claimed.records, claimed.args = fetch_all('jobs', ids), fetch_all('args', ids)
end

local next_due = live and behind and 0
for _, want in ipairs(wants) do
  local time = next_chance(want.queue) -- luacheck: ignore 421
  if time then next_due = math.min(math.max(time - now, 0), next_due or LATEST) end
end

return {
  live and 1 or 0, stale, next_due,
  hold, table.concat(ids), claimed.records, claimed.args, read_journals(ids),
}

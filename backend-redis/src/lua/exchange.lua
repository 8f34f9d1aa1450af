-- ARGV: worker, acknowledged exchange, number, the number as 8 bytes, whether to take a suspect, the bytes
-- at which claims end; then four lists, each led by its count: kinds, wants (queue, limit, ahead),
-- entries, settlements.
--
-- Returns nothing if the worker has no record. Otherwise: whether it is live; the stale ids, joined;
-- the time until a job is due; and of the claimed jobs their hold, their ids joined, and their
-- records, arguments and journals; the last list may end early.
local worker, number, token = ARGV[1], ARGV[3], ARGV[4]
local record, held = 'worker:' .. worker, 'held:' .. worker

local kinds, wants, at = {}, {}, 7
for n = 1, tonumber(ARGV[at]) do kinds[n] = ARGV[at + n] end
at = at + 1 + #kinds
for n = 1, tonumber(ARGV[at]) do
  local i = at + 3 * n
  wants[n] = { queue = ARGV[i - 2], limit = tonumber(ARGV[i - 1]), ahead = tonumber(ARGV[i]) }
end
at = at + 1 + 3 * #wants

return atomically(function()
  local last = fetch_for_update(record, { 'number', 'stale', 'claimed' })
  local recorded = whole(last[1], 0)
  if not recorded then return false end
  local live = check_live(worker, recorded, ARGV[2])
  -- A check may have given the jobs of a worker that is in neither list to others.
  if not live and not is_gone(worker) then return false end

  ---@type Claimed
  local claimed = {
    ids = {}, tenants = {}, records = {}, args = {}, journals = {}, bytes = 0, most_bytes = ARGV[6] + 0,
  }
  local ids, stale, hold, behind = claimed.ids, '', token .. stamp, false
  if tonumber(number) > recorded then
    local refused = {}
    settle(add_entries(at, refused), refused)
    behind = live and catch_up()
    behind = unblock_and_send() or behind
    if live and #wants > 0 then claim(wants, kinds, ARGV[5] == '1', held, hold, claimed) end
    if claimed.has_dropped then send_dirty_jobs() end
    behind = behind or claimed.has_dropped or claimed.is_behind or false
    stale = table.concat(refused)
    apply('HSET', record, { 'number', number, 'stale', stale, 'claimed', table.concat(ids) }, NOTED)
  elseif tonumber(number) == recorded then
    stale, behind = last[2] or '', call('EXISTS', 'unblocks') == 1
    local earlier = split_ids(last[3] or '')
    local records = fetch('jobs', earlier)
    for n, still in ipairs(fetch(held, earlier)) do
      if still and #still >= HOLD and open_size(records[n]) then
        ids[#ids + 1], claimed.records[#ids + 1], hold = earlier[n], records[n], still
      end
    end
    claimed.args, claimed.journals = fetch('args', ids), read_journals(ids)
  end

  local next_due = live and behind and 0
  for _, want in ipairs(wants) do
    local time = next_chance(want, kinds) -- luacheck: ignore 421
    if time then next_due = math.min(math.max(time - now, 0), next_due or LATEST) end
  end

  return { live and 1 or 0, stale, next_due, hold, table.concat(ids), claimed.records, claimed.args, claimed.journals }
end)
end)() -- See nest.lua.

-- ARGV: limit. Returns how many jobs it deleted or passed over, or how many windows if that is more.
--
-- A job that is pinned moves from `expiry` to the `pinned` set of one dependant, with the grip that it
-- needs as its score. That dependant's end or removal adds it to `unpinning`, from where the parents
-- that it has lost its grip on come back here.
local limit = tonumber(ARGV[1]) --[[@as number]]

local function unpin()
  local room, dependants = limit, redis.call('SRANDMEMBER', base .. 'unpinning', limit)
  preload(dependants)
  for _, dependant in ipairs(dependants) do
    local pinned = own('pinned', dependant)
    local ids = redis.call('ZRANGE', base .. pinned, '(' .. grip(find(dependant)), '+inf', 'BYSCORE', 'LIMIT', 0, room)
    preload(ids)
    for _, id in ipairs(ids) do
      -- It may have been retried since, and may even have a new time to be kept.
      if find(id) and FINAL[find(id).stage] then redis.call('ZADD', base .. 'expiry', 'NX', 0, id) end
    end
    apply('ZREM', pinned, ids)
    room = room - #ids
    if room == 0 then return end
    redis.call('SREM', base .. 'unpinning', dependant)
  end
end

unpin()
local ids = redis.call('ZRANGE', base .. 'expiry', '-inf', now, 'BYSCORE', 'LIMIT', 0, limit)
local lengths, unwanted, seen = journal_lengths(ids), {}, 0
for n, record in ipairs(fetch_all('jobs', ids)) do
  if looks <= 0 then break end
  ---@type string, string|false|nil
  local id, dependant = ids[n], false
  local queue, _, last = names(record)
  if sub(record, 9, 9) == 'c' and unpack_bytes('>I2', record, last + 1) == 0 then
    -- Most jobs complete and have no links, and need not be parsed.
    count('c', queue, -1)
  else
    local job = parse(id, record)
    dependant = pinned_by(job)
    if dependant == nil then break end
    if dependant then
      redis.call('ZADD', base .. own('pinned', dependant), grip_needed(job), id)
    else
      forget(job)
    end
  end
  if not dependant then
    unwanted[#unwanted + 1] = id
    if lengths[n] then remove_journal(id, lengths[n]) end
  end
  seen = n
end
erase(unwanted)
unenrol(unwanted)
if seen > 0 then redis.call('ZREMRANGEBYRANK', base .. 'expiry', 0, seen - 1) end
send_and_wake()

local lapsed = redis.call('ZRANGE', base .. 'windows', '-inf', now, 'BYSCORE', 'LIMIT', 0, limit)
apply('HDEL', 'unique', lapsed)
apply('ZREM', 'windows', lapsed)
return math.max(#ids, #lapsed)

-- ARGV: limit. Returns how many jobs it deleted or passed over, or how many windows if that is more.
--
-- A parent that a dependant still needs moves from `expiry` to that dependant's `needed` set. The
-- dependant's end adds it to `unneeded`, from where its parents come back here.
local limit = tonumber(ARGV[1])

local function bring_back()
  local room = limit
  for _, dependant in ipairs(redis.call('SRANDMEMBER', base .. 'unneeded', limit)) do
    local needed = own('needed', dependant)
    local ids = redis.call('SRANDMEMBER', base .. needed, room)
    preload(ids)
    for _, id in ipairs(ids) do
      -- It may have been retried since, and may even have a new time to be kept.
      if find(id) and FINAL[find(id).stage] then redis.call('ZADD', base .. 'expiry', 'NX', 0, id) end
    end
    apply('SREM', needed, ids)
    if redis.call('EXISTS', base .. needed) == 0 then redis.call('SREM', base .. 'unneeded', dependant) end
    room = room - #ids
    if room == 0 then return end
  end
end

-- How many more dependants this call may look at.
local looks = 20000

-- Drops a parent's final dependants until it finds one that is not, which it returns. Otherwise
-- returns false, or nil if it has run out of looks.
---@param parent string
---@return string|false|nil
local function needer(parent)
  local name, page = own('dependants', parent), 1
  while looks > 0 do
    local ids = redis.call('ZRANGE', base .. name, 0, page - 1)
    looks = looks - #ids
    preload(ids)
    for n, id in ipairs(ids) do
      if find(id) and not FINAL[find(id).stage] then
        if n > 1 then redis.call('ZREMRANGEBYRANK', base .. name, 0, n - 2) end
        return id
      end
    end
    apply('ZREM', name, ids)
    if #ids < page then return false end
    page = math.min(page * 4, 1000)
  end
end

bring_back()
local ids = redis.call('ZRANGE', base .. 'expiry', '-inf', now, 'BYSCORE', 'LIMIT', 0, limit)
local unwanted, seen = {}, 0
for n, record in ipairs(fetch_all('jobs', ids)) do
  ---@type string, string|false|nil
  local id, dependant = ids[n], false
  local queue, _, last = names(record)
  if sub(record, 9, 9) == 'c' and unpack_bytes('>I2', record, last + 1) == 0 then
    -- Most jobs complete and have no links, and need not be parsed.
    count('c', queue, -1)
  else
    local job = parse(id, record)
    if job.awaited then dependant = needer(id) end
    if dependant == nil then break end
    if not dependant then forget(job) end
  end
  if dependant then redis.call('SADD', base .. own('needed', dependant), id) else unwanted[#unwanted + 1] = id end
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

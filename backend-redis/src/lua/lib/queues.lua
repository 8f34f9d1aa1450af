-- Queues' settings, and the room that they leave for claims.
--
-- `claims:QUEUE` is the log of a queue that has a rate. Each exchange that claimed has a member,
-- scored by its time: the running total of claims before it and after it.

---@type table<string, Settings>
local known_settings = {}

-- A queue's `paused`, `concurrency`, and its rate's `jobs` and `period`, each nil unless it is set.
---@param queue string
---@return Settings
local function settings(queue)
  local found = known_settings[queue]
  if not found then
    local packed = redis.call('HGET', base .. 'queues', queue)
    found = packed and cmsgpack.unpack(packed) or {}
    known_settings[queue] = found
  end
  return found
end

---@param queue string
---@return integer
local function in_lanes(queue)
  local jobs = 0
  for _, lane in ipairs(redis.call('SMEMBERS', base .. 'lanes:' .. queue)) do
    jobs = jobs + redis.call('ZCARD', base .. lane_name(queue, lane))
  end
  return jobs
end

-- The running total of a queue's claims, and the time of the last.
---@param queue string
---@return integer total
---@return number time
local function last_claim(queue)
  local last = redis.call('ZRANGE', base .. 'claims:' .. queue, -1, -1, 'WITHSCORES')
  if not last[1] then return 0, 0 end
  return unpack_bytes('>I6', last[1], 7), tonumber(last[2]) --[[@as number]]
end

-- How many claims a queue's rate allows now, and when the oldest that counts will cease to.
---@param queue string
---@param rate Settings
---@return number allowed
---@return number? reopens
local function rate_allows(queue, rate)
  local since = '(' .. digits(now - rate.period)
  local first = redis.call('ZRANGE', base .. 'claims:' .. queue, since, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
  if not first[1] then return rate.jobs end
  return rate.jobs - (last_claim(queue) - unpack_bytes('>I6', first[1])), first[2] + rate.period
end

-- How many jobs a claim may take, and how many more ahead.
---@param want Want
---@return number limit
---@return number ahead
local function room(want)
  local queue, limit = want.queue, want.limit
  local set = settings(queue)
  if set.paused then return 0, 0 end
  if not set.concurrency and not set.jobs then return limit, want.ahead end
  if set.concurrency then
    local open = redis.call('HGET', base .. 'counts', 'o' .. queue) or 0
    local running = open - redis.call('ZCARD', base .. 'scheduled:' .. queue) - in_lanes(queue)
    limit = math.min(limit, set.concurrency - running)
  end
  if set.jobs then limit = math.min(limit, (rate_allows(queue, set))) end
  return math.max(limit, 0), 0
end

---@param queue string
---@param claims integer
local function count_claims(queue, claims)
  local set = settings(queue)
  if claims == 0 or not set.jobs then return end
  local log = base .. 'claims:' .. queue
  redis.call('ZREMRANGEBYSCORE', log, '-inf', digits(now - set.period))
  local total, time = last_claim(queue)
  -- The log must stay in order even if the clock is set back.
  redis.call('ZADD', log, digits(math.max(now, time)), struct.pack('>I6I6', total, total + claims))
end

-- When a queue's first scheduled job is due or its rate lets a ready one go, if ever.
---@param queue string
---@return number?
local function next_chance(queue)
  local set = settings(queue)
  if set.paused then return nil end
  local due = tonumber(redis.call('ZRANGE', base .. 'scheduled:' .. queue, 0, 0, 'WITHSCORES')[2])
  if not set.jobs then return due end
  local allowed, reopens = rate_allows(queue, set)
  if allowed > 0 or not reopens or redis.call('EXISTS', base .. 'lanes:' .. queue) == 0 then return due end
  return math.min(reopens, due or reopens)
end


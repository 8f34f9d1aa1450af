-- Queues' settings, and the room that they leave for claims.
--
-- `claims:QUEUE` is the log of a queue that has a rate. Each exchange that claimed has a member,
-- scored by its time: the running total of claims before it and after it.

---@type table<string, Settings>
local known_settings = {}

-- A value of `queues` as settings, or nil if it is damaged.
---@param packed string
---@return Settings?
local function read_settings(packed)
  local decoded, set = pcall(cmsgpack.unpack, packed)
  if not decoded or type(set) ~= 'table' or not next(set) or (set.jobs == nil) ~= (set.period == nil) then
    return nil
  end
  for name, value in pairs(set) do
    if whole(value, 0, name == 'period' and 2 ^ 48 or 2 ^ 32 - 1) ~= value then return nil end
  end
  return set
end

-- A queue's `paused`, `concurrency`, and its rate's `jobs` and `period`, each nil unless it is set.
---@param queue string
---@return Settings
local function settings(queue)
  local found = known_settings[queue]
  if not found then
    local packed = call('HGET', 'queues', queue)
    found = packed and read_settings(packed) or {}
    known_settings[queue] = found
  end
  return found
end

-- How many of a queue's jobs are scheduled or ready.
---@param queue string
---@return integer
local function not_running(queue)
  local jobs = call('ZCARD', 'scheduled:' .. queue)
  for _, lane in ipairs(call('SMEMBERS', 'lanes:' .. queue)) do jobs = jobs + call('ZCARD', lane_name(queue, lane)) end
  return jobs
end

-- The most members of a log that one exchange moves or removes.
local LOG_STEP = 1000

-- The totals in a member of a log. The padding is for one that is damaged.
---@param member string
---@return integer before
---@return integer after
local function totals(member)
  local before, after = unpack_bytes('>I6I6', member .. NO_TIME .. NO_TIME)
  return before, after
end

-- The running total of a queue's claims, and the time of the last.
---@param queue string
---@return integer total
---@return number time
local function last_claim(queue)
  local last = call('ZRANGE', 'claims:' .. queue, -1, -1, 'WITHSCORES')
  if not last[1] then return 0, 0 end
  return select(2, totals(last[1])), tonumber(last[2]) --[[@as number]]
end

-- Makes claims that lie in the future, since the clock has been set back, count as made now.
---@param queue string
local function bring_claims_back(queue)
  local log, scored = 'claims:' .. queue, {}
  for n, member in ipairs(call('ZRANGE', log, '(' .. digits(now), '+inf', 'BYSCORE', 'LIMIT', 0, LOG_STEP)) do
    scored[2 * n - 1], scored[2 * n] = digits(now), member
  end
  apply('ZADD', log, scored)
end

-- How many claims a queue's rate allows now, and when the oldest that counts will cease to.
---@param queue string
---@param rate Settings
---@return number allowed
---@return number? reopens
local function rate_allows(queue, rate)
  local since = '(' .. digits(now - rate.period)
  local first = call('ZRANGE', 'claims:' .. queue, since, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
  if not first[1] then return rate.jobs end
  return rate.jobs - (last_claim(queue) - totals(first[1])), first[2] + rate.period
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
    local running = math.max(read_count(call('HGET', 'counts', 'o' .. queue)) - not_running(queue), 0)
    limit = math.min(limit, set.concurrency - running)
  end
  if set.jobs then
    bring_claims_back(queue)
    limit = math.min(limit, (rate_allows(queue, set)))
  end
  return math.max(limit, 0), 0
end

---@param queue string
---@param claims integer
local function count_claims(queue, claims)
  local set = settings(queue)
  if claims == 0 or not set.jobs then return end
  local log = 'claims:' .. queue
  remove_first(log, due_members(log, now - set.period, LOG_STEP))
  local total, time = last_claim(queue)
  -- The log must stay in order while some of it still lies in the future.
  apply('ZADD', log, { digits(math.max(now, time)), struct.pack('>I6I6', total, total + claims) }, NEW)
end

-- When a queue's first scheduled job is due or its rate lets a ready one go, if ever.
---@param queue string
---@return number?
local function next_chance(queue)
  local set = settings(queue)
  if set.paused then return nil end
  local due = tonumber(call('ZRANGE', 'scheduled:' .. queue, '0', '0', 'WITHSCORES')[2])
  if not set.jobs then return due end
  local allowed, reopens = rate_allows(queue, set)
  if allowed > 0 or not reopens or call('EXISTS', 'lanes:' .. queue) == 0 then return due end
  return math.min(reopens, due or reopens)
end


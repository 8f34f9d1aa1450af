-- The room that their settings leave queues and tenants for claims.
--
-- `claims:SUBJECT` is the log of a queue or tenant that has a rate. Each claim of some jobs has a member,
-- scored by its time: the running total of claims before it and after it.

-- How many of a queue's jobs are scheduled or ready.
---@param queue string
---@return integer
local function not_running(queue)
  local jobs = call('ZCARD', 'scheduled:' .. queue)
  for _, shelf in ipairs(call('SMEMBERS', 'lanes:' .. queue)) do jobs = jobs + call('ZCARD', shelf_name(queue, shelf)) end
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

-- The running total of a subject's claims, and the time of the last.
---@param subject string
---@return integer total
---@return number time
local function last_claim(subject)
  local last = call('ZRANGE', 'claims:' .. subject, -1, -1, 'WITHSCORES')
  if not last[1] then return 0, 0 end
  return select(2, totals(last[1])), tonumber(last[2]) --[[@as number]]
end

-- Makes claims that lie after `latest`, since the clock has been set back, count as made then.
---@param subject string
---@param latest number
local function bring_claims_back(subject, latest)
  local log, scored = 'claims:' .. subject, {}
  for n, member in ipairs(call('ZRANGE', log, '(' .. digits(latest), '+inf', 'BYSCORE', 'LIMIT', 0, LOG_STEP)) do
    scored[2 * n - 1], scored[2 * n] = digits(latest), member
  end
  apply('ZADD', log, scored)
end

-- How many claims a subject's rate allows now, and when the oldest that counts will cease to.
---@param subject string
---@param rate Settings
---@return number allowed
---@return number? reopens
local function rate_allows(subject, rate)
  local since = '(' .. digits(now - rate.period)
  local first = call('ZRANGE', 'claims:' .. subject, since, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
  if not first[1] then return rate.jobs end
  return rate.jobs - (last_claim(subject) - totals(first[1])), first[2] + rate.period
end

-- How many of a queue's jobs are running.
---@param queue string
---@return number
local function running_in(queue)
  return math.max(read_count(call('HGET', 'counts', 'o' .. queue)) - not_running(queue), 0)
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
  if set.concurrency then limit = math.min(limit, set.concurrency - running_in(queue)) end
  if set.jobs then
    bring_claims_back(queue, now)
    limit = math.min(limit, (rate_allows(queue, set)))
  end
  return math.max(limit, 0), 0
end

-- The contract's AHEAD_WAIT.
local AHEAD_WAIT = 100
-- The longest that a tenant stays closed, or its log stays stored, before its settings are read again.
local REVIEW = 60000

-- How many jobs a claim may take of a tenant. If none, also when its hold or rate will allow one.
---@param queue string
---@param tenant string
---@return number jobs
---@return number? reopens
local function tenant_room(queue, tenant)
  local set, jobs = limits_of(queue, tenant), math.huge
  if not next(set) then return jobs end
  if set.paused then return 0 end
  if set.held and set.held > now then return 0, set.held end
  local subject = queue .. '\t' .. tenant
  if set.jobs then
    bring_claims_back(subject, now + AHEAD_WAIT)
    local allowed, reopens = rate_allows(subject, set)
    if allowed <= 0 then return 0, reopens end
    jobs = allowed
  end
  if not set.concurrency then return jobs end
  -- The jobs with no tenant are not counted: they are those that named tenants leave over.
  local field = tenant == '' and queue or subject
  local running = read_count(call('HGET', 'running', field)) + (tenants.running[field] or 0)
  if tenant == '' then running = math.max(running_in(queue) - running, 0) end
  return math.max(math.min(jobs, set.concurrency - running), 0)
end

---@param subject string
---@param rate Settings
---@param claims integer
---@param at number
local function log_claims(subject, rate, claims, at)
  local log = 'claims:' .. subject
  remove_first(log, due_members(log, now - rate.period, LOG_STEP))
  local total, time = last_claim(subject)
  -- The log must stay in order while some of it still lies in the future.
  apply('ZADD', log, { digits(math.max(at, time)), struct.pack('>I6I6', total, total + claims) }, NEW)
end

-- Counts claimed jobs against their tenant's limits.
---@param want Want
---@param tenant string
---@param jobs integer
local function count_claims(want, tenant, jobs)
  if jobs == 0 then return end
  tenants.count('running', want.queue, tenant, jobs)
  local set = limits_of(want.queue, tenant)
  if not set.jobs then return end
  local subject, at = want.queue .. '\t' .. tenant, now + (want.ahead > 0 and AHEAD_WAIT or 0)
  log_claims(subject, set, jobs, at)
  apply('ZADD', 'lapses', { digits(at + math.min(set.period, REVIEW)), subject })
end


-- The room that their settings leave queues and tenants for claims.

-- How many of a queue's jobs are scheduled or ready.
---@param queue string
---@return integer
local function not_running(queue)
  local jobs = call('ZCARD', 'scheduled:' .. queue)
  for _, shelf in ipairs(call('SMEMBERS', 'lanes:' .. queue)) do
    jobs = jobs + call('ZCARD', shelf_name(queue, shelf))
  end
  return jobs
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
    rates.bring_back(queue, now)
    limit = math.min(limit, (rates.allows(queue, set)))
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
    rates.bring_back(subject, now + AHEAD_WAIT)
    local allowed, reopens = rates.allows(subject, set)
    if allowed <= 0 then return 0, reopens end
    jobs = allowed
  end
  if not set.concurrency then return jobs end
  -- The jobs with no tenant are not counted: they are those that named tenants leave over.
  local running = tenant == '' and math.max(running_in(queue) - tenants.running(queue), 0) or tenants.running(subject)
  return math.max(math.min(jobs, set.concurrency - running), 0)
end

-- Counts claimed jobs against their tenant's limits.
---@param want Want
---@param tenant string
---@param jobs integer
local function count_claims(want, tenant, jobs)
  if jobs == 0 then return end
  if tenant ~= '' then tenants.count('running', want.queue, tenant, jobs) end
  local set = limits_of(want.queue, tenant)
  if not set.jobs then return end
  local subject, at = want.queue .. '\t' .. tenant, now + (want.ahead > 0 and AHEAD_WAIT or 0)
  rates.log(subject, set, jobs, at)
  apply('ZADD', 'lapses', { digits(at + math.min(set.period, REVIEW)), subject })
end


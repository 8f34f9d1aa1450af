-- The settings of queues and tenants, which share the hash `queues`. A field is a subject: a queue's name,
-- or that, a tab and a tenant's name.

---@type table<string, Settings>
local known_settings = {}

-- A value of `queues` as settings, or nil if it is damaged.
---@param packed string
---@return Settings?
local function read_settings(packed)
  local decoded, set = pcall(cmsgpack.unpack, packed)
  if not decoded or type(set) ~= 'table' or not next(set) then return nil end
  for name, value in pairs(set) do
    local is_time = name == 'period' or name == 'tenant_period' or name == 'held'
    if whole(value, name == 'weight' and 1 or 0, is_time and 2 ^ 48 or 2 ^ 32 - 1) ~= value then return nil end
  end
  if (set.jobs == nil) ~= (set.period == nil) or (set.tenant_jobs == nil) ~= (set.tenant_period == nil) then
    return nil
  end
  return set
end

-- Reads several subjects at once, ahead of `settings`.
---@param subjects string[]
local function preload_settings(subjects)
  for n, packed in ipairs(fetch('queues', subjects)) do
    known_settings[subjects[n]] = known_settings[subjects[n]] or packed and read_settings(packed) or {}
  end
end

-- A subject's `paused`, `concurrency`, and its rate's `jobs` and `period`, each nil unless it is set. A tenant
-- also has `weight` and `held`, and a queue has its defaults for tenants, whose names begin with `tenant_`.
---@param subject string
---@return Settings
local function settings(subject)
  -- Whatever asks about a queue goes on to ask about its jobs with no tenant.
  if not known_settings[subject] then preload_settings({ subject, subject .. '\t' }) end
  return known_settings[subject]
end

-- What limits a tenant, with its queue's defaults where it has none of its own.
---@param queue string
---@param tenant string
---@return Settings
local function limits_of(queue, tenant)
  local defaults, set = settings(queue), settings(queue .. '\t' .. tenant)
  if not defaults.tenant_concurrency and not defaults.tenant_jobs then return set end
  return {
    paused = set.paused, held = set.held, concurrency = set.concurrency or defaults.tenant_concurrency,
    jobs = set.jobs or defaults.tenant_jobs, period = set.period or defaults.tenant_period,
  }
end


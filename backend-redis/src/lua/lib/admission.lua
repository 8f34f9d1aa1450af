-- A job's way in: past its unique key, its parents, and then its key's line.
--
-- A value of `unique` is the holder's id, and then the end of its window if it has one.

---@param unique string
---@return string|false holder
---@return boolean is_unused Whether nothing is stored of the key.
local function unique_holder(unique)
  local hold = call('HGET', 'unique', unique)
  return hold and (#hold == 16 or #hold == 22 and unpack_bytes('>I6', hold, 17) > now) and sub(hold, 1, 16), not hold
end

---@param job Job
---@param window? number
---@param is_unused? boolean
local function take_unique(job, window, is_unused)
  local hold = job.id
  if window then
    local ends = resolve('after', window)
    hold = hold .. struct.pack('>I6', ends)
    apply('ZADD', 'windows', { digits(ends), job.unique })
  elseif call('ZSCORE', 'windows', job.unique) then
    apply('ZREM', 'windows', { job.unique })
  end
  apply('HSET', 'unique', { job.unique, hold }, is_unused and NEW or nil)
end

-- The first parent whose end keeps the job from running.
---@param job Job
---@param parents string[]
---@return string?
local function cancelling_parent(job, parents)
  if not job.keep_after_parent then return nil end
  for _, id in ipairs(parents) do
    local parent = find(id)
    if parent and FINAL[parent.stage] and parent.stage ~= 'c' then return id end
  end
end

-- Enters a job among a parent's dependants.
---@param job Job
---@param parent Job
---@param standing string
local function tie(job, parent, standing)
  apply('ZADD', own('dependants', parent.id), { standing, job.id })
  if not parent.awaited then
    parent.awaited = true
    mark_dirty(parent)
  end
end

-- Makes a job that is new or retried wait for its parents, and then for its key.
---@param job Job
---@param parents string[]
local function admit(job, parents)
  local pending = 0
  for _, id in ipairs(parents) do
    local parent = find(id)
    if parent then
      local waits = not FINAL[parent.stage]
      tie(job, parent, waits and waiting_for(parent.life) or TOLD)
      if waits then pending = pending + 1 end
    else
      -- A deleted parent may still be telling its dependants, and this is no longer one.
      apply('ZREM', own('dependants', id), { job.id })
    end
  end
  job.stage, job.pending = 'w', parents[1] and pending
  deadlines[job.id] = job.start_by
  mark_dirty(job)
  if pending == 0 then join_line(job) end
end


-- A job's way in: past its parents, and then its key's line.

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
  apply('ZADD', own('dependants', parent.id), { standing, job.id }, not job.stored_stage and NEW or nil)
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


-- Which final jobs their dependants keep from being pruned or deleted.
--
-- The end of a dependant does not touch its parents, of which it may have very many. Instead the
-- search for a pin tidies the set of dependants as it goes, so that it need not look at one twice.

-- How many more parents, dependants and entries this script may go through. It leaves the remaining
-- jobs for another script.
local looks = 20000

-- How firmly a dependant pins its parents. One that failed or was cancelled can be retried.
---@param job Job|false
---@return integer
local function grip(job)
  if not job or job.stage == 'c' then return 0 end
  return FINAL[job.stage] and 1 or 2
end

-- The least grip that pins a final job. Only one that completed has an output that a retry needs.
---@param job Job
---@return integer
local function grip_needed(job)
  return job.stage == 'c' and 1 or 2
end

-- Returns a dependant that pins a final job, or false if none does, or nil if the looks ran out.
---@param job Job
---@return string|false|nil
local function pinned_by(job)
  if not job.awaited then return false end
  local name, needed, page = own('dependants', job.id), grip_needed(job), 1
  while looks > 0 do
    local ids = call('ZRANGE', name, '-inf', needed == 1 and ENDED or TOLD, 'BYSCORE', 'LIMIT', 0, page)
    local dropped, ended, found = {}, {}, nil
    looks = looks - #ids
    preload(ids)
    for _, id in ipairs(ids) do
      local strength = grip(find(id))
      if strength >= needed then
        found = found or id
      elseif strength == 0 then
        dropped[#dropped + 1] = id
      else
        -- It stays, since it will pin the job if that is retried and completes.
        ended[#ended + 1], ended[#ended + 2] = ENDED, id
      end
    end
    apply('ZREM', name, dropped)
    apply('ZADD', name, ended)
    if found or #ids < page then return found or false end
    page = math.min(page * 4, 1000)
  end
end


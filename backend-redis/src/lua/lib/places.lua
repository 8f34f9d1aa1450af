-- Finds what a job waits for, and where.

local PARENTS_LOST = 'its list of parents is missing or damaged'

-- The ids of a job's parents, joined, or nil if they are lost.
---@param job Job
---@return string?
local function parents_of(job)
  if not job.pending then return '' end
  local joined = call('HGET', 'parents', job.id)
  return joined and #joined > 0 and #joined % 16 == 0 and joined or nil
end

-- A job's state. If it is scheduled or ready, also its place, the key and member that hold it, and
-- the lane of a named tenant that it is in.
-- A claim does not rewrite the record: an open job that waits nowhere is running.
---@param job Job
---@return string state
---@return string? place
---@return string? key
---@return string? member
---@return string? lane
local function locate(job)
  if job.stage ~= 'o' then return STATES[job.stage] end
  send_batches()
  local ranked = job.rank .. job.id
  for _, place in ipairs({ place_of(job), place_of(job, true) }) do
    local shelf, member, lane = lanes.find(place, ranked)
    local key = shelf_name(job.queue, shelf)
    if call('ZSCORE', key, member) then return 'ready', place, key, member, lane end
    key = 'scheduled:' .. job.queue
    local due = call('ZSCORE', key, ranked .. place)
    if due then return tonumber(due) > now and 'scheduled' or 'ready', place, key, ranked .. place end
  end
  return 'running'
end

-- The state that a job reads as.
---@param job Job
---@return string
local function state_of(job)
  return job.stateless and 'failed' or (locate(job))
end

-- Says whether a job is waiting, scheduled or ready. Takes it out of its place, and returns that too.
---@param job Job
---@return boolean pending
---@return string? place
local function withdraw(job)
  local state, place, key, member, lane = locate(job)
  if not place then return state == 'waiting' end
  apply('ZREM', key --[[@as string]], { member })
  unlist_if_empty(job.queue, (lanes.find(place, job.rank)))
  if lane then lanes.note(job.queue, lane, false) end
  return true, place
end


-- Finds where a job is: in its queue, or on a worker.

local places = {}
on_first_use(places, function()
  -- A job's state. If it is scheduled or ready, also its place, the key and member that hold it, and
  -- the lane of a named tenant that it is in.
  -- A claim does not rewrite the record: an open job that waits nowhere is running.
  ---@param job Job
  ---@return string state
  ---@return string? place
  ---@return string? key
  ---@return string? member
  ---@return string? lane
  function places.locate(job)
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

  -- Says whether a job is waiting, scheduled or ready. Takes it out of its place, and returns that too.
  ---@param job Job
  ---@return boolean pending
  ---@return string? place
  function places.withdraw(job)
    local state, place, key, member, lane = places.locate(job)
    if not place then return state == 'waiting' end
    apply('ZREM', key --[[@as string]], { member })
    unlist_if_empty(job.queue, (lanes.find(place, job.rank)))
    if lane then lanes.note(job.queue, lane, false) end
    return true, place
  end

  ---@return string[]
  function places.all_workers()
    local workers = call('ZRANGE', 'leases', 0, -1)
    for _, worker in ipairs(call('SMEMBERS', 'gone')) do workers[#workers + 1] = worker end
    return workers
  end

  -- The workers of these running jobs, by id. Asking each worker spares every claim and settlement
  -- the upkeep of an index.
  ---@param ids string[]
  ---@return table<string, string>
  function places.workers_of(ids)
    local found = {}
    if #ids == 0 then return found end
    for _, worker in ipairs(places.all_workers()) do
      if #ids == 1 and found[ids[1]] then break end
      local held = 'held:' .. worker
      if #ids > 1 and call('HLEN', held) <= #ids then
        for _, id in ipairs(call('HKEYS', held)) do found[id] = worker end
      else
        for n, hold in ipairs(fetch(held, ids)) do
          if hold then found[ids[n]] = worker end
        end
      end
    end
    return found
  end

  -- Makes the heartbeats of their workers list these running jobs as cancelled.
  ---@param ids string[]
  function places.tell_workers(ids)
    local workers = places.workers_of(ids)
    for _, id in ipairs(ids) do
      if workers[id] then apply('SADD', 'cancels:' .. workers[id], { id }) end
    end
  end
end)


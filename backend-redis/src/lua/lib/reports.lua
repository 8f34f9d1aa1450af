-- What a job's end means for its caller, its children and its follow-up.
--
-- `children:JOB` has the children that have yet to report, each as its id and the name of its report. The
-- score of one that its caller's end is to cancel is that of a dependant which waits. Any other has TOLD. Each
-- child takes itself out, so the set may outlast the caller.
--
-- A value of `follow_ups` is a priority, a record from byte 38 to the links, and the arguments.

on_first_use(reports, function()
  -- Enters a child among those of its caller.
  ---@param job Job
  ---@param caller Job
  function reports.tie(job, caller)
    local standing = job.keep_after_caller and waiting_for(caller.life) or TOLD
    add(batch('ZADD', own('children', caller.id)), standing, job.id .. job.report_name)
    if not caller.has_children and not caller.damage then mark_dirty(caller) end
    caller.has_children = true
  end

  -- Gives a child's report to its caller, if that is stored.
  ---@param caller_id string
  ---@param name string
  ---@param report string
  ---@param text string Optional text.
  function reports.deliver(caller_id, name, report, text)
    local id, children, caller = sub(report, 1, 16), own('children', caller_id), find(caller_id)
    -- It may have been entered by this script.
    if batch_for.ZADD[children] then send_batches() end
    add(batch('ZREM', children), id .. name)
    if caller then mail.deliver(caller, name, text, report, 'r' .. id) end
  end

  -- A final job's report, and the optional text that goes with it.
  ---@param job Job
  ---@param output? string|false
  ---@return string report
  ---@return string text
  function reports.of(job, output)
    return job.id .. job.stage .. (job.cause or ''), job.stage == 'c' and (output or '') or job.history
  end

  -- Cancels the children of one life of a caller while there are steps.
  ---@param caller string
  ---@param life? number
  ---@return boolean done
  function reports.cancel_children(caller, life)
    send_batches()
    local name, ids = own('children', caller), {}
    local members, done = take_steps(name, life)
    for n, member in ipairs(members) do ids[n] = sub(member, 1, 16) end
    preload(ids)
    for n, id in ipairs(ids) do
      if copy_room <= 0 then
        done, steps = false, 0
        break
      end
      apply('ZADD', name, { TOLD, members[n] })
      local job = find(id)
      if job and job.caller == caller and job.keep_after_caller then
        request_cancel(job, 'a' .. caller, job.keep_after_caller)
      end
    end
    return done
  end

  -- The record and the arguments that a job's follow-up would get now. Nothing if it is missing or damaged.
  ---@param job Job
  ---@return string? record
  ---@return string? args
  function reports.read_follow_up(job)
    local stored = call('HGET', 'follow_ups', job.id)
    local readable, priority, never_ahead, queue, kind, options, args = pcall(unpack_bytes, '>c2BBc0I2c0I4c0', stored)
    if not readable or queue == '' or kind == '' then return nil end
    local label = job.tenant == '' and kind or kind .. '\t' .. job.tenant .. '\t'
    local head = priority .. stamp .. 'o' .. NO_TIME .. string.rep(NO_COUNT, 4) .. stamp
    local tail = struct.pack('>BBc0I2c0I4c0I2', never_ahead, #queue, queue, #label, label, #options, options, 0)
    return head .. tail, sub(stored, args)
  end

  local made = 0

  -- A UUIDv7 that no job has. After its millisecond come the microsecond, a count and the random end of
  -- another id, so such ids are in the order of their making.
  ---@param other string
  ---@return string
  local function new_id(other)
    local id
    repeat
      made = made + 1
      id = stamp .. struct.pack('>I2I3', 0x7000 + micros % 1000, 0x800000 + made) .. sub(other, 12)
    until not find(id)
    return id
  end

  ---@param ended Job
  local function follow_up(ended)
    send_batches()
    local record, args = reports.read_follow_up(ended)
    if not record then return end
    local job = parse(new_id(ended.id), record)
    job.stored_stage = false
    add(batch('HSET', 'args', NEW), job.id, args)
    add(batch('ZADD', 'ids', NEW), '0', job.id)
    if job.tenant ~= '' then add(batch('ZADD', 'index', NEW), '0', tenants.prefix(job.tenant) .. job.id) end
    local entries, report, history = {}, reports.of(ended)
    for _, entry in ipairs(read_journals({ ended.id })[1] or {}) do entries[#entries + 1] = entry or nil end
    local journal = table.concat(entries, '\n')
    copy_room = copy_room - #record - #(args or '') - #journal
    put_in_queue(job, place_of(job))
    mail.deliver(job, 'failure', history, report)
    if entries[1] then mail.deliver(job, 'journal', '=' .. journal, '') end
  end

  -- For a job that has just become final.
  ---@param job Job
  ---@param output? string
  function reports.follow_end(job, output)
    if job.parked then mail.drop_marks(job) end
    if job.has_follow_up and job.stage ~= 'c' then follow_up(job) end
    if job.report_name then reports.deliver(job.caller, job.report_name, reports.of(job, output)) end
    job.report_name, job.keep_after_caller = nil, nil
    if job.has_children then unblocks[#unblocks + 1] = 'a' .. job.id .. (job.life or '') end
  end
end)


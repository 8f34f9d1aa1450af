-- Mailboxes, and the parked jobs that their messages wake.
--
-- A job gets the hash `mail:JOB` with its first message. A slot is a name, a tab and a position, from 1.
--
--   t and a slot               the message: when it arrived, its report after a length of 1 byte, its optional text
--   o and a slot               a number that gives the order of arrival, which can so be read without the texts
--   c and a name               how many messages have that name, a space, and the name's number
--   n and a number             that name
--   k, a name, a tab, a key    is there if such a message was sent
--   r and an id                is there if that child has reported
--   #names, #sent              how many names there are, and how many messages came from senders
--
-- A report is a job's id, its stage and its cause. A mark is a name, a tab, a count and a newline. A parked
-- job's marks are in the hash `marks`. A claim leaves them there, and the settlement of that run removes them.

local mail = {}
on_first_use(mail, function()
  local MARK = '([^\t\n]+)\t(%d+)\n'

  ---@type table<string, Mailbox>
  local boxes = {}

  -- A job's mailbox, with what this script has added to it.
  ---@param id string
  ---@return Mailbox
  function mail.box(id)
    if not boxes[id] then
      local key = own('mail', id)
      local size = call('HLEN', key)
      local names = size > 0 and whole(call('HGET', key, '#names'), 0) or 0
      boxes[id] = { key = key, size = size, names = math.min(names, size), counts = {}, numbers = {} }
    end
    return boxes[id]
  end

  -- How many messages have a name. A count that is damaged is 0.
  ---@param box Mailbox
  ---@param name string
  ---@return number
  function mail.count(box, name)
    if not box.counts[name] then
      local messages, number = string.match(call('HGET', box.key, 'c' .. name) or '', '^(%d+) (%d+)$')
      box.counts[name], box.numbers[name] = whole(messages, 0, 2 ^ 31) or 0, whole(number, 1, box.names)
    end
    return box.counts[name]
  end

  -- Changes a count that has been read.
  ---@param box Mailbox
  ---@param name string
  ---@param messages number
  function mail.set_count(box, name, messages)
    local fields = batch('HSET', box.key)
    if not box.numbers[name] then
      box.names = box.names + 1
      box.numbers[name] = box.names
      add(fields, 'n' .. digits(box.names), name)
      add(fields, '#names', digits(box.names))
    end
    box.counts[name] = messages
    add(fields, 'c' .. name, string.format('%d %d', messages, box.numbers[name]))
  end

  -- The counts of marks, by name. Nothing if they are missing or damaged.
  ---@param text string|false
  ---@return table<string, number>?
  function mail.read_marks(text)
    if not text or string.gsub(text, MARK, '') ~= '' then return nil end
    local marks = {}
    for name, messages in string.gmatch(text, MARK) do marks[name] = tonumber(messages) end
    return marks
  end

  -- Whether a parked job has a message beyond its mark of this name, or beyond any. Marks that are lost
  -- count as passed, since a job that is woken too early only parks again.
  ---@param job Job
  ---@param name? string
  ---@return boolean
  function mail.is_passed(job, name)
    local marks = job.marks or mail.read_marks(call('HGET', 'marks', job.id))
    if not marks or not next(marks) then return true end
    job.marks = marks
    for marked, messages in pairs(not job.mail and {} or name and { [name] = marks[name] } or marks) do
      if mail.count(mail.box(job.id), marked) > messages then return true end
    end
    return false
  end

  ---@param job Job
  function mail.drop_marks(job)
    apply('HDEL', 'marks', { job.id })
    job.parked, job.marks = nil, nil
    mark_dirty(job)
  end

  -- Gives a job that is being settled its due time, and its marks unless one is passed already.
  ---@param job Job
  ---@param due number
  ---@param marks string
  function mail.park(job, due, marks)
    job.marks = mail.read_marks(marks)
    if marks ~= '' and mail.is_passed(job) then
      due = math.min(due, now)
    elseif marks ~= '' then
      apply('HSET', 'marks', { job.id, marks })
      job.parked = true
    end
    set_due(job, due)
  end

  ---@param job Job
  function mail.wake(job)
    mail.drop_marks(job)
    if unpack_bytes('>I6', job.rank, 3) <= now then return end
    local _, place = places.withdraw(job)
    if not place then return end
    set_due(job, now)
    put_in_queue(job, place)
  end

  -- Adds a message to a job's mailbox, which may wake the job.
  ---@param job Job
  ---@param name string
  ---@param text string Optional text.
  ---@param report string Empty if it is none.
  ---@param receipt? string The field that shows from now on that it has arrived.
  function mail.deliver(job, name, text, report, receipt)
    local box = mail.box(job.id)
    local position = mail.count(box, name) + 1
    local slot, fields = name .. '\t' .. position, batch('HSET', box.key)
    -- Each message adds two fields or more, so the size of the hash is above every earlier number.
    box.size = box.size + 1
    add(fields, 'o' .. slot, digits(box.size))
    add(fields, 't' .. slot, stamp .. string.char(#report) .. report .. text)
    if receipt then add(fields, receipt, '') end
    mail.set_count(box, name, position)
    if not job.mail and not job.damage then mark_dirty(job) end
    job.mail = true
    if job.parked and mail.is_passed(job, name) then mail.wake(job) end
  end
end)


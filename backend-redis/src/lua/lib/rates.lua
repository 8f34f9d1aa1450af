-- `claims:SUBJECT` is the log of a queue or tenant that has a rate. Each claim of some jobs has a member,
-- scored by its time: the running total of claims before it and after it.

local rates = {}
on_first_use(rates, function()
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
  function rates.last(subject)
    local last = call('ZRANGE', 'claims:' .. subject, -1, -1, 'WITHSCORES')
    if not last[1] then return 0, 0 end
    return select(2, totals(last[1])), tonumber(last[2]) --[[@as number]]
  end

  -- Makes claims that lie after `latest`, since the clock has been set back, count as made then.
  ---@param subject string
  ---@param latest number
  function rates.bring_back(subject, latest)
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
  function rates.allows(subject, rate)
    local since = '(' .. digits(now - rate.period)
    local first = call('ZRANGE', 'claims:' .. subject, since, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
    if not first[1] then return rate.jobs end
    return rate.jobs - (rates.last(subject) - totals(first[1])), first[2] + rate.period
  end

  ---@param subject string
  ---@param rate Settings
  ---@param claims integer
  ---@param at number
  function rates.log(subject, rate, claims, at)
    local log = 'claims:' .. subject
    remove_first(log, due_members(log, now - rate.period, LOG_STEP))
    local total, time = rates.last(subject)
    -- The log must stay in order while some of it still lies in the future.
    apply('ZADD', log, { digits(math.max(at, time)), struct.pack('>I6I6', total, total + claims) }, NEW)
  end
end)


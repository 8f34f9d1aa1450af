-- Changes settings, and removes what is left of tenants.

-- Stores what `settings` gives for a subject, after a change.
---@param subject string
local function write_settings(subject)
  local set = settings(subject)
  if set.held and set.held <= now then set.held = nil end
  if next(set) then
    apply('HSET', 'queues', { subject, cmsgpack.pack(set) })
  else
    apply('HDEL', 'queues', { subject })
  end
  if tenants.parts(subject) then tenants.list(subject, call('HEXISTS', 'unfinished', subject) == 1) end
end

-- Removes a tenant's hold if it has ended, and its log if none of that counts any longer. If either stays, it
-- is looked at again later.
---@param subject string
local function review_tenant(subject)
  local set = settings(subject)
  if set.held and set.held <= now then write_settings(subject) end
  local period, total, last = limits_of(tenants.parts(subject)).period, rates.last(subject)
  local counts = period and last + period > now
  if total > 0 and not counts then discard('claims:' .. subject) end
  local time = math.min(set.held or math.huge, counts and math.min(last + period, now + REVIEW) or math.huge)
  if time < math.huge then
    apply('ZADD', 'lapses', { digits(time), subject })
  else
    apply('ZREM', 'lapses', { subject })
  end
end


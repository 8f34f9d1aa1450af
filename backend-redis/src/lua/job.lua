-- ARGV: id. Returns nothing, or the job's record, arguments, checkpoint, output and state.
local id = ARGV[1]
local record = redis.call('HGET', base .. 'jobs', id)
if not record then return false end

-- A claim does not rewrite the record: an open job that waits nowhere is running.
local function state()
  local stage = sub(record, 9, 9)
  if stage ~= 'o' then return stage == 'c' and 'completed' or 'failed' end
  local queue, kind = names(record)
  local place = sub(record, 1, 8) .. id
  for _, lane in ipairs({ kind, kind .. SUSPECT }) do
    if redis.call('ZSCORE', base .. lane_name(queue, lane), place) then return 'ready' end
    local due = redis.call('ZSCORE', base .. 'scheduled:' .. queue, place .. lane)
    if due then return tonumber(due) > now and 'scheduled' or 'ready' end
  end
  return 'running'
end

return {
  record,
  fetch_all('args', { id })[1],
  redis.call('HGET', base .. 'checkpoints', id),
  redis.call('HGET', base .. 'outputs', id),
  state(),
}

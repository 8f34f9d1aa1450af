-- Jobs' journals, which share the hash `journals`. A job's id is the field of its journal's length,
-- and the id followed by a number, from 1, is the field of an entry. An empty journal has no field.

-- The length of each job's journal, where it has one. Most stores hold no journal at all.
---@param ids string[]
---@return Fetched
local function journal_lengths(ids)
  return ids[1] and redis.call('EXISTS', base .. 'journals') == 1 and fetch('journals', ids) or {}
end

-- Each job's entries, or false if it has none. The list may be empty if no job has any.
---@param ids string[]
---@return (string[]|false)[]
local function read_journals(ids)
  local lengths, fields, journals = journal_lengths(ids), {}, {}
  for n, length in ipairs(lengths) do
    for number = 1, length and tonumber(length) or 0 do fields[#fields + 1] = ids[n] .. digits(number) end
  end
  if not fields[1] then return journals end
  local texts, at = fetch('journals', fields), 0
  for n, length in ipairs(lengths) do
    local journal = length and {}
    for number = 1, length and tonumber(length) or 0 do
      at = at + 1
      -- An entry that has been lost reads as one that is damaged, which harms only its own job.
      journal[number] = texts[at] or ''
    end
    journals[n] = journal
  end
  return journals
end

-- Writes a job's entry of this number, as the last of its journal.
---@param id string
---@param number number
---@param text string
local function write_entry(id, number, text)
  local fields, length = batch('HSET', 'journals'), digits(number)
  add(fields, id .. length, text)
  add(fields, id, length)
end

---@param id string
---@param first integer
---@param last number
local function remove_entries(id, first, last)
  for number = first, last do add(batch('HDEL', 'journals'), id .. digits(number)) end
end


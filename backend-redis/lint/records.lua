---@meta
-- The tables that the scripts pass around. The files of src/lua/lib say what their fields mean.

---@alias Numeric number|string A number, or text that arithmetic reads as one.
---@alias Stage 'w'|'o'|'c'|'f'|'x'
---@alias BatchCommand 'HDEL'|'HSET'|'SADD'|'ZADD'|'ZREM'
---@alias SortableId [string, integer, integer, integer]
---@alias Fetched (string|false)[]
---@alias Orphans [string, string, integer, string[], Fetched, string[]]
---@alias Description (string|number|false|string[])[]

---@class Batch
---@field command BatchCommand
---@field name string
---@field size integer
---@field [integer] Value

---@class Job
---@field id string
---@field queue string
---@field kind string
---@field rank string
---@field stage Stage
---@field stored_stage Stage|false
---@field ended string
---@field tally string
---@field fixed string
---@field history string
---@field dirty? boolean
---@field unique? string
---@field windowed? boolean
---@field replaced? string
---@field key? string
---@field limit? number
---@field pending? integer
---@field keep_after_parent? number
---@field awaited? boolean
---@field cause? string
---@field keep_after_cancel? number

---@class Rules
---@field unique? string
---@field window? number
---@field replace? number
---@field key? string
---@field limit? number
---@field joined_parents string
---@field parents string[]
---@field keep_after_parent? number

---@class Group
---@field at integer
---@field before integer
---@field first integer
---@field last integer
---@field rules Rules|false

---@class Cursor
---@field lane string
---@field key string
---@field page string[]
---@field at integer
---@field taken integer
---@field member? string
---@field [integer] integer

---@class Claimed
---@field ids string[]
---@field records Fetched
---@field args string[]

---@class Want
---@field queue string
---@field limit number
---@field ahead number

---@class Settings
---@field paused? number
---@field concurrency? number
---@field jobs? number
---@field period? number

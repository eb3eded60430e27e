-- For Slurm's job_submit/lua plugin, which sees a job's constraints however they were written.
--
--     local gpuwarden = dofile("/usr/share/gpuwarden/job_submit.lua")
--
--     function slurm_job_submit(job_desc, part_list, submit_uid)
--         return gpuwarden.submit(job_desc)
--     end
--
--     function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
--         return gpuwarden.modify(job_desc, job_rec)
--     end

---@class gpuwarden.Job
---@field features string?
---@field prefer string?
---@field shared integer?
---@field tres_per_node string?

---@class gpuwarden.Slurm
---@field SUCCESS integer
---@field JOB_SHARED_NONE integer
---@field log_user fun(format: string, ...: string)

---@type gpuwarden.Slurm
local slurm = rawget(_G, "slurm")

local gpuwarden = {
    -- The features whose jobs are made exclusive.
    ---@type string[]
    whole_node = { "nvperf", "perf", "preflight" },
    -- The features that share a node, and that --prefer must not displace either.
    ---@type string[]
    shared = {},
}

local DEEPEST = 32

-- Reads terms up to a closing bracket. Slurm applies & and | strictly from left to right.
---@param next_token fun(): string?, string?
---@param feature string
---@param depth integer
---@return boolean
local function sequence(next_token, feature, depth)
    local required, operator = false, "&"
    ---@param term boolean
    local function take(term)
        if operator == "|" then
            required = required and term
        else
            required = required or term
        end
    end
    for word, mark in next_token do
        local name = word:match("^[^*]+")
        if name then
            take(name == feature)
        end
        if mark == ")" or mark == "]" then
            break
        elseif mark == "(" or mark == "[" then
            take(depth < DEEPEST and sequence(next_token, feature, depth + 1))
        elseif mark ~= "" then
            operator = mark
        end
    end
    return required
end

-- Whether every way to satisfy the expression names the feature.
---@param expression string?
---@param feature string
---@return boolean
function gpuwarden.requests(expression, feature)
    return sequence((expression or ""):gmatch("([^&,|()%[%]]*)([&,|()%[%]]?)"), feature, 0)
end

---@param expression string?
---@return string?
local function whole_node_feature(expression)
    for _, feature in ipairs(gpuwarden.whole_node) do
        if gpuwarden.requests(expression, feature) then
            return feature
        end
    end
end

-- A satisfied --prefer replaces --constraint, and the prolog would never hear of our features.
---@param job_desc gpuwarden.Job
---@param constraint string?
local function keep_in_prefer(job_desc, constraint)
    for _, features in ipairs({ gpuwarden.whole_node, gpuwarden.shared }) do
        for _, feature in ipairs(features) do
            local prefer = job_desc.prefer or ""
            if prefer ~= "" and gpuwarden.requests(constraint, feature) and not gpuwarden.requests(prefer, feature) then
                -- Beside another feature, a node count must be in square brackets.
                local bare_count = prefer:find("*", 1, true) and not prefer:find("[", 1, true)
                job_desc.prefer = string.format(bare_count and "[%s]&%s" or "%s&%s", prefer, feature)
                slurm.log_user("gpuwarden: added %s to --prefer, which would otherwise replace it", feature)
            end
        end
    end
end

-- Slurm 22.05 never starts an exclusive job that asks for shards. The prolog says what to do.
---@param job_desc gpuwarden.Job
---@return boolean
local function asks_for_parts_of_gpus(job_desc)
    for request in (job_desc.tres_per_node or ""):gmatch("[^,]+") do
        local name = request:gsub("^gres[:/]", ""):match("^[^:=]*")
        if name == "shard" or name == "mps" then
            return true
        end
    end
    return false
end

---@param job_desc gpuwarden.Job
---@return integer
function gpuwarden.submit(job_desc)
    keep_in_prefer(job_desc, job_desc.features)
    local feature = whole_node_feature(job_desc.features) or whole_node_feature(job_desc.prefer)
    if feature and job_desc.shared ~= slurm.JOB_SHARED_NONE and not asks_for_parts_of_gpus(job_desc) then
        job_desc.shared = slurm.JOB_SHARED_NONE
        slurm.log_user("gpuwarden: %s changes the whole node, so this job asks for --exclusive", feature)
    end
    return slurm.SUCCESS
end

-- Slurm cannot make a queued job exclusive, so the prolog decides about one that gains a feature.
---@param job_desc gpuwarden.Job
---@param job_rec gpuwarden.Job
---@return integer
function gpuwarden.modify(job_desc, job_rec)
    keep_in_prefer(job_desc, job_desc.features or job_rec.features)
    return slurm.SUCCESS
end

return gpuwarden

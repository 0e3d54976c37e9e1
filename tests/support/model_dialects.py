"""How the scripted model streams a reply in each API, and which histories it refuses."""

import json

MODEL_NAME = "scripted"


def _halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def chunk(delta, finish_reason=None):
    """One event of an OpenAI stream."""
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _openai_events(answer, ids):
    yield chunk({"role": "assistant"})
    for half in _halves(answer.thinking) if answer.thinking else ():
        yield chunk({"reasoning_content": half})
    for piece in answer.pieces:
        yield chunk({"content": piece})
    for index, (tool, arguments) in enumerate(answer.calls):
        opening = {"index": index, "id": f"call_{next(ids)}", "type": "function"}
        yield chunk({"tool_calls": [opening | {"function": {"name": tool, "arguments": ""}}]})
        for half in _halves(arguments):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    whole = "tool_calls" if answer.calls else "stop"
    if reason := {"whole": whole, "length": "length", "refusal": "content_filter"}.get(answer.ending):
        yield chunk({}, reason)
        if answer.usage:
            counts = dict(zip(("prompt_tokens", "completion_tokens"), answer.usage, strict=True))
            yield {"choices": [], "usage": counts}
        yield "[DONE]"


def _anthropic_events(answer, ids):
    opening = {"id": "msg_1", "type": "message", "role": "assistant", "model": MODEL_NAME, "content": []}
    counted = {"usage": {"input_tokens": answer.usage[0], "output_tokens": 1}} if answer.usage else {}
    yield {"type": "message_start", "message": opening | counted}
    blocks = [
        (
            {"type": "tool_use", "id": f"toolu_{next(ids)}", "name": tool, "input": {}},
            [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)],
        )
        for tool, arguments in answer.calls
    ]
    if answer.pieces:
        deltas = [{"type": "text_delta", "text": piece} for piece in answer.pieces]
        blocks.insert(0, ({"type": "text", "text": ""}, deltas))
    if answer.thinking or answer.signature:
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(answer.thinking)]
        deltas.append({"type": "signature_delta", "signature": answer.signature})
        blocks.insert(0, ({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    whole = "tool_use" if answer.calls else "end_turn"
    if reason := {"whole": whole, "length": "max_tokens", "refusal": "refusal"}.get(answer.ending):
        counted = {"usage": {"output_tokens": answer.usage[1]}} if answer.usage else {}
        yield {"type": "message_delta", "delta": {"stop_reason": reason}} | counted
        yield {"type": "message_stop"}


def _responses_items(answer, ids):
    """Each is an item as it opens, the events that fill it, and what it holds at its end."""
    if answer.thinking or answer.signature:
        summary = [{"type": "summary_text", "text": answer.thinking}] if answer.thinking else []
        kind = {"type": "response.reasoning_summary_text.delta", "summary_index": 0}
        yield (
            {"type": "reasoning", "id": f"rs_{next(ids)}", "summary": []},
            [kind | {"delta": half} for half in _halves(answer.thinking) if half],
            {"summary": summary, "encrypted_content": answer.signature or None},
        )
    if answer.pieces:
        kind = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
        yield (
            {"type": "message", "id": f"msg_{next(ids)}", "role": "assistant", "content": []},
            [kind | {"delta": piece} for piece in answer.pieces],
            {"content": [{"type": "output_text", "text": "".join(answer.pieces), "annotations": []}]},
        )
    for tool, arguments in answer.calls:
        number, halves = next(ids), _halves(arguments)
        names = {"id": f"fc_{number}", "call_id": f"call_{number}", "name": tool}
        yield (
            {"type": "function_call", "arguments": ""} | names,
            [{"type": "response.function_call_arguments.delta", "delta": half} for half in halves],
            {"arguments": "".join(halves)},
        )


def responses_events(answer, ids):
    response = {"id": f"resp_{next(ids)}", "object": "response", "model": MODEL_NAME, "output": []}
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    for index, (item, events, whole) in enumerate(_responses_items(answer, ids)):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        for event in events:
            yield event | {"item_id": item["id"], "output_index": index}
        yield {"type": "response.output_item.done", "output_index": index, "item": item | whole}
    if answer.usage:
        response["usage"] = dict(zip(("input_tokens", "output_tokens"), answer.usage, strict=True))
    if answer.ending == "whole":
        yield {"type": "response.completed", "response": response | {"status": "completed"}}
    elif reason := {"length": "max_output_tokens", "refusal": "content_filter"}.get(answer.ending):
        ending = {"status": "incomplete", "incomplete_details": {"reason": reason}}
        yield {"type": "response.incomplete", "response": response | ending}


def _responses_problem(request):
    unanswered, seen = [], set()
    for item in request["input"]:
        if item.get("type") == "function_call":
            if item["call_id"] in seen:
                return "Call ids must be unique."
            seen.add(item["call_id"])
            unanswered.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            if item["call_id"] not in unanswered:
                return f"The result for {item['call_id']!r} follows no such call."
            unanswered.remove(item["call_id"])
    return f"The calls {unanswered} have no result." if unanswered else None


def _openai_problem(request):
    unanswered = []
    for message in request["messages"]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in unanswered:
                return f"The result for {message['tool_call_id']!r} follows no such call."
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            break
        else:
            unanswered = [made["id"] for made in message.get("tool_calls", ())]
            if len(set(unanswered)) < len(unanswered) or "" in unanswered:
                return "Call ids must be unique and not empty."
    return f"The calls {unanswered} have no result." if unanswered else None


def _anthropic_problem(request):
    messages = request["messages"]
    if not messages or messages[0]["role"] != "user":
        return "The first message must be the user's."
    unanswered, seen = [], []
    for message in messages:
        blocks = message["content"]
        blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            return "Text content blocks must contain non-whitespace text."
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(unanswered):
            return f"The calls {unanswered} are followed by results for {results}."
        if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
            return "Results must come first in their message."
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        seen += unanswered
    if len(set(seen)) < len(seen):
        return "tool_use ids must be unique."
    return f"The calls {unanswered} have no result." if unanswered else None


DIALECTS = {
    "/v1/responses": (_responses_problem, responses_events),
    "/v1/chat/completions": (_openai_problem, _openai_events),
    "/v1/messages": (_anthropic_problem, _anthropic_events),
}

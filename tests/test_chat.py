from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentrl.llm.chat import ChatFormat
from agentrl.llm.grammar import Grammars
from agentrl.preflight import check_env
from agentrl_envs import UsageError
from agentrl_envs.calls import Call, parse_calls
from agentrl_envs.shop import Shop
from tiny import CHATML, Corridor, make_tokenizer

QWEN_TOKENS = ["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"]
LLAMA_TOKENS = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]


def trl_template(name):
    return files("trl").joinpath(f"chat_templates/{name}.jinja").read_text()


FORMATS = {
    "no template": (None, []),
    "no tools": (CHATML, []),
    "qwen2.5": (trl_template("qwen2_5"), QWEN_TOKENS[:2]),
    "qwen3": (trl_template("qwen3"), QWEN_TOKENS),
    "llama3.1": (trl_template("llama3_1"), LLAMA_TOKENS),
    "xml calls": (trl_template("qwen3_coder"), QWEN_TOKENS),
}
CHAT = ChatFormat(make_tokenizer(CHATML, QWEN_TOKENS))
PRICE_CALL = {"type": "function", "function": {"name": "price", "arguments": {"item": "lamp"}}}


def price_reply(chat):
    form = chat.call_format
    return f'{form.opening}price{form.middle}{{"item": "lamp"}}{form.closing}'


@pytest.mark.parametrize("name", FORMATS)
def test_pieces_add_up_to_what_the_saved_template_renders(name):
    tokenizer = make_tokenizer(*FORMATS[name])
    chat, game = ChatFormat(tokenizer), check_env(Shop)
    assert (tokenizer.chat_template == FORMATS[name][0]) == name.startswith(("qwen", "llama"))
    results = [{"role": "tool", "name": "price", "content": "42"}, {"role": "tool", "name": "price", "content": "7"}]
    ids = [*chat.opening(game.unread, game.tools), *chat.encode(price_reply(chat)), chat.end_of_turn]
    ids += chat.continuation(results)
    messages = [*game.unread, {"role": "assistant", "content": "", "tool_calls": [PRICE_CALL]}, *results]
    whole = tokenizer.apply_chat_template(
        messages, tools=game.tools, tokenize=False, add_generation_prompt=True, enable_thinking=False
    )
    # Qwen3's template drops the empty thought from earlier replies, and the sampled context must not.
    assert chat.decode(ids).replace("<think>\n\n</think>\n\n", "", 1) == whole
    assert "parcel_order" in whole
    assert parse_calls(chat.call_format.to_action(price_reply(chat))) == [Call("price", {"item": "lamp"})]


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("require_call", [True, False])
def test_the_grammar_accepts_the_models_own_calls_and_no_wrong_ones(name, require_call):
    chat, game = ChatFormat(make_tokenizer(*FORMATS[name])), check_env(Shop)
    game.require_call, game.max_calls = require_call, 2
    grammars = Grammars(chat, 400)

    def accepts(text):
        matcher = grammars.matcher(game)
        return matcher.consume_tokens(chat.encode(text)) and matcher.is_accepting()

    form, reply = chat.call_format, price_reply(chat)
    assert accepts(reply)
    assert accepts("hello") != require_call
    for wrong in (reply.replace("price", "cost"), reply.replace('"lamp"', "7"), reply.replace('"item"', '"name"')):
        assert not accepts(wrong)
    if form.between:
        another = form.between + reply.removeprefix(form.opening).removesuffix(form.closing)
        assert accepts(reply.removesuffix(form.closing) + another + form.closing)
        assert not accepts(reply.removesuffix(form.closing) + another * 2 + form.closing)


@given(st.lists(st.sampled_from([*CHAT.control_tokens, "<", "|>", "<|im_", "end|>", "\n", "é"]) | st.text(max_size=3)))
def test_outside_text_stays_text(parts):
    def controls(ids):
        return [token for token in ids if token in CHAT.control_tokens.values()]

    def encodings(text):
        tool = {"type": "function", "function": {"name": "f", "description": f"({text})", "parameters": {}}}
        yield CHAT.opening([{"role": "user", "content": text}], [tool])
        yield CHAT.continuation([{"role": "tool", "name": "f", "content": text}])

    for ids, harmless in zip(encodings("".join(parts)), encodings("hello"), strict=True):
        assert controls(ids) == controls(harmless)
        assert "".join(parts) in CHAT.decode(ids)


def test_a_saved_tokenizer_is_not_wrapped_twice():
    tokenizer = make_tokenizer()
    template = ChatFormat(tokenizer).tokenizer.chat_template
    assert ChatFormat(tokenizer).tokenizer.chat_template == template


def test_thinking_needs_a_model_that_can():
    with pytest.raises(UsageError, match=r"rollout\.thinking"):
        ChatFormat(make_tokenizer(), thinking=True)


@pytest.mark.parametrize("count", [3, 5000])
def test_the_grammar_accepts_exactly_the_legal_replies(count):
    game = check_env(Corridor)
    game.legal_replies = ["left", "left right", "é", *(f"hello {number}" for number in range(count))]
    grammars = Grammars(CHAT, 400)
    for text in ["left", "left right", "é", f"hello {count - 1}", f"hello {count}", "lef", "right"]:
        matcher = grammars.matcher(game)
        assert (matcher.consume_tokens(CHAT.encode(text)) and matcher.is_accepting()) == (text in game.legal_replies)


def test_a_menu_offers_only_the_usual_spelling_of_each_tool():
    matcher = Grammars(CHAT, 400).matcher(check_env(Shop))
    matcher.consume_tokens(matcher.compute_ff_tokens())
    usual = {CHAT.encode(name)[0] for name in ("price", "stock", "order_item", "parcel_order", "answer")}
    assert int.from_bytes(matcher.compute_bitmask(), "little") == sum(1 << token for token in usual)

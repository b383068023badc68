import json
import re
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import agentrl
from agentrl.demonstrations import watch_expert
from agentrl.episodes import scoring_tasks
from agentrl.llm.export import servable_template
from agentrl.llm.lessons import lesson_of
from agentrl.llm.scoring import load_sampler
from agentrl.recipe import Recipe, Setting
from agentrl_envs import UsageError
from agentrl_envs.calls import exchange, read_messages
from test_chat import FORMATS
from tiny import make_model, make_sampler, make_tokenizer


def openai_prompts(episode):
    """The messages that a client would have sent before each turn."""
    messages = [{"role": "system", "content": episode.system}, {"role": "user", "content": episode.prompt}]
    for number, turn in enumerate(episode.turns):
        yield list(messages)
        reply, result = exchange(turn.reply, number, [{"content": turn.observation}])
        messages += [reply, result]


def test_an_export_is_merged_scores_the_same_and_renders_the_prompts_of_training(
    recipe, model_folder, monkeypatch, capsys
):
    settings = {"rollout": {"max_tokens": 80}, "eval": {"episodes": 4}, "save_every": 9}
    run = agentrl.train(recipe, env="shop", warm_start={"episodes": 8, "learning_rate": 1e-2}, updates=1, **settings)
    agent = agentrl.export(run, "agent")
    assert agent == json.loads(Path("agent/agent.json").read_text())
    assert agent["scores"]["export"] == run.result["after"] and not agent["scores"]["without_grammar"]["grammar"]
    assert not list(Path("agent").glob("adapter*")) and not list(Path().glob(".agent*"))
    assert not any(str(model_folder.parent).encode() in file.read_bytes() for file in Path("agent").iterdir())

    sampler = load_sampler(str(run.model), setting := Recipe(**run.settings()))
    episodes, traces = sampler.sample(setting.env.factory(), scoring_tasks("test", 4), 0)
    tokenizer, ids = AutoTokenizer.from_pretrained("agent"), torch.tensor([traces[0].ids])
    merged, base = (AutoModelForCausalLM.from_pretrained(each)(ids).logits for each in ("agent", model_folder))
    torch.testing.assert_close(merged, sampler.network.model(ids).logits, atol=1e-4, rtol=0)
    assert (merged - base).abs().max() > 0.1

    episodes, shown = watch_expert(setting, scoring_tasks("test", 2))
    for episode, demonstration in zip(episodes, shown, strict=True):
        (trace,) = lesson_of(demonstration, sampler)
        assert episode.system == agent["system"]
        for messages, start in zip(openai_prompts(episode), trace.reply_starts, strict=True):
            messages = [{**each, "content": each["content"] or None} for each in messages]
            rendered = tokenizer.apply_chat_template(messages, tools=agent["tools"], add_generation_prompt=True)
            assert rendered["input_ids"] == trace.ids[:start]

    with pytest.raises(UsageError, match="is in use"):
        agentrl.export(run, "agent")
    monkeypatch.chdir("agent")
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[1])
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("name", FORMATS)
def test_a_models_own_format_renders_the_prompts_of_training_too(name):
    sampler = make_sampler(make_model(max_position_embeddings=9_000), make_tokenizer(*FORMATS[name]))
    (episode,), (shown,) = watch_expert(Setting(env={"id": "shop", "level": 2}), scoring_tasks("test", 1))
    (trace,) = lesson_of(shown, sampler)
    tokenizer = sampler.chat.tokenizer
    tokenizer.chat_template = servable_template(tokenizer, thinking=False)
    for messages, start in zip(openai_prompts(episode), trace.reply_starts, strict=True):
        # Servers hand arguments to a template as objects.
        options = {"tools": shown.tools, "add_generation_prompt": True, "tokenize": False}
        assert tokenizer.apply_chat_template(read_messages(messages), **options) == sampler.chat.decode(
            trace.ids[:start]
        )

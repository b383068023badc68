"""A language model as the policy of many multi-turn episodes at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from agentrl.episodes import Episode, Game, Task, await_any, play
from agentrl.llm.budget import TokenBudget
from agentrl.llm.chat import ChatFormat, stop_ids_of
from agentrl.llm.decoders import Drafts, FlatDecoder, Rows, TrieDecoder
from agentrl.llm.distribution import draw, token_log_probs
from agentrl.llm.drafts import Drafter
from agentrl.llm.grammar import Grammars
from agentrl.llm.network import Network
from agentrl.llm.reply import Writer, write_reply
from agentrl.llm.sharding import gathered
from agentrl.llm.trace import Trace
from agentrl.recipe import Rollout
from agentrl_envs import UsageError
from agentrl_envs.registry import EnvFactory


@dataclass(eq=False)
class _Seat:
    game: Game
    trace: Trace
    random: np.random.Generator
    writer: Writer | None = None
    allowed: bytes | None = None
    drawn: tuple[int, float] | None = None
    sees_final_state: bool = False


class Sampler:
    """Episodes do not wait for each other's turns: every forward pass serves all that need a token."""

    def __init__(
        self,
        network: Network,
        tokenizer: object,
        rollout: Rollout,
        token_budget: int | None,
        checkpointing: bool = False,
    ) -> None:
        self.network, self.rollout, self.budget = network, rollout, TokenBudget(network, token_budget, checkpointing)
        self.chat = ChatFormat(tokenizer, stop_ids_of(network.model), rollout.thinking > 0)
        self._grammars = Grammars(self.chat, network.vocabulary_size) if rollout.grammar else None
        limits = (rollout.max_context, getattr(network.config, "max_position_embeddings", None))
        self.context = min(filter(None, limits), default=2**31)
        thought = rollout.thinking + len(self.chat.encode("</think>\n\n")) if rollout.thinking else 0
        self._longest_reply = thought + rollout.max_tokens + 1
        self._temperature = rollout.temperature
        self._traces: list[Trace] = []

    def sample(
        self, make_env: EnvFactory, tasks: Sequence[Task], temperature: float
    ) -> tuple[list[Episode], list[Trace]]:
        """Play the tasks. A temperature of 0 is greedy."""
        self._temperature, self._traces = temperature, []
        self.network.model.eval()
        rollout = self.rollout
        with gathered(self.network.model), self.network.fused():
            return play(make_env, self, tasks, rollout.max_turns, rollout.at_once, rollout.concurrency), self._traces

    def check(self, game: Game) -> None:
        """Refuse an environment whose prompt or actions this model cannot work with."""
        length = len(self.chat.opening(game.unread, game.tools))
        if length + self._longest_reply > self.context:
            raise UsageError(
                f"A prompt of {length} tokens and a reply of up to {self._longest_reply} do not fit in a context of "
                f"{self.context}. Shorten the prompt, lower rollout.max_tokens or raise rollout.max_context."
            )
        for reply in game.legal_replies or ():
            if len(self.chat.encode(reply)) >= self.rollout.max_tokens:
                raise UsageError(f"The legal reply {reply!r:.80} does not fit in rollout.max_tokens.")
        if self._grammars:
            self._grammars.matcher(game)

    def play(self, games: Sequence[Game]) -> None:
        decoder = (TrieDecoder if self.network.uses_trie else FlatDecoder)(self.network, self.budget)
        seats = {trace: _Seat(game, trace, game.episode.task.random()) for game in games for trace in [Trace()]}
        self._traces += seats
        drafter = Drafter(self.chat.stop_ids, self.network.device.type)
        while True:
            away = [seat for seat in seats.values() if not seat.writer and (seat.game.busy or not seat.game.over)]
            for seat in away:
                self._advance(seat)
            if waiting := [trace for trace, seat in seats.items() if seat.writer]:
                drafts = drafter.drafts(waiting, seats) if self.network.uses_trie else {}
                with torch.inference_mode(), self.budget.attempt():
                    rows, logits = decoder.step(waiting, [seat.trace for seat in away if not seat.writer], drafts)
                if self.budget.ran_out:
                    decoder.forget()
                    self.budget.shrink()
                else:
                    self._write([seats[trace] for trace in rows], rows, logits, drafts)
            elif away:
                await_any([seat.game for seat in away])
            else:
                break
        for seat in seats.values():
            seat.game.episode.tokens, seat.game.episode.cut_replies = len(seat.trace.ids), seat.trace.cut_replies
        if self.network.value_head:
            self._read_values(decoder, [seat for seat in seats.values() if seat.game.episode.turns])

    def _write(self, seats: list[_Seat], rows: Rows, logits: torch.Tensor, drafts: Drafts) -> None:
        """Sample a token for each seat, and then more for as long as its draft comes true."""
        starts = {seat: len(seat.trace.ids) for seat in seats}
        while seats:
            with torch.inference_mode():
                self._choose(seats, [rows[seat.trace][len(seat.trace.ids) - starts[seat]] for seat in seats], logits)
            for seat in seats:
                self._advance(seat)
            written = ((seat, seat.trace.ids[starts[seat] :]) for seat in seats if seat.writer)
            seats = [seat for seat, new in written if new == drafts.get(seat.trace, [])[: len(new)]]

    def _advance(self, seat: _Seat) -> None:
        """Write on, through as many turns as it takes, until the model has a choice or the game is busy or over."""
        game = seat.game
        while not game.busy and not game.over:
            if seat.writer is None:
                if not self._show(seat, self._longest_reply):
                    return game.truncate()
                matcher = self._grammars.matcher(game) if self._grammars else None
                seat.writer, seat.drawn = write_reply(seat.trace, self.chat, matcher, self.rollout), None
            try:
                seat.allowed = seat.writer.send(seat.drawn)  # type: ignore[arg-type]
                return
            except StopIteration as finished:
                seat.writer, text = None, finished.value
            written = len(seat.trace.ids) - seat.trace.reply_starts[-1]
            game.episode.reply_tokens = (game.episode.reply_tokens or 0) + written
            game.start(partial(game.step, self.chat.call_format.to_action(text) if game.tools else text))

    def _show(self, seat: _Seat, room: int) -> bool:
        """Append the unread messages, unless that would leave less than `room` tokens of context."""
        game, trace = seat.game, seat.trace
        ids = self.chat.continuation(game.unread) if trace.ids else self.chat.opening(game.unread, game.tools)
        fits = len(trace.ids) + len(ids) + room <= self.context
        if fits:
            trace.ids += ids
        return fits

    def _choose(self, seats: list[_Seat], logit_rows: list[int], logits: torch.Tensor) -> None:
        distinct: dict[tuple[int, bytes | None], int] = {}
        pairs = zip(logit_rows, (seat.allowed for seat in seats), strict=True)
        rows = [distinct.setdefault(pair, len(distinct)) for pair in pairs]
        if (needed := [row for row, _ in distinct]) != list(range(len(logits))):
            logits = logits[needed]
        log_probs = token_log_probs(logits, [allowed for _, allowed in distinct], self._temperature or 1)
        if log_probs[:, 0].isnan().any():
            raise UsageError("The model's logits are not finite. If training did this, lower algorithm.learning_rate.")
        if self._temperature:
            tokens = draw(log_probs, rows, [seat.random.random() for seat in seats])
        else:
            tokens = log_probs.argmax(-1)[rows]
        for seat, token, log_prob in zip(seats, tokens.tolist(), log_probs[rows, tokens].tolist(), strict=True):
            seat.drawn = (token, log_prob)

    def _read_values(self, decoder: TrieDecoder | FlatDecoder, seats: list[_Seat]) -> None:
        wanted = {}
        for seat in seats:
            trace = seat.trace
            seat.sees_final_state = seat.game.episode.truncated and self._show(seat, 0)
            last_state = max([trace.reply_starts[-1], *(choice.position for choice in trace.choices[-1:])])
            wanted[trace] = len(trace.ids) if seat.sees_final_state else last_state
        with torch.inference_mode():
            for seat, values in zip(seats, decoder.values(wanted), strict=True):
                seat.trace.values = values
                # If the final observation does not fit, the state before the last reply is the nearest one known.
                seat.trace.final_value = values[-1 if seat.sees_final_state else seat.trace.reply_starts[-1] - 1]

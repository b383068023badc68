"""`gsm8k`: the word problems of Cobbe et al. (2021)."""

import re
from pathlib import Path

from agentrl_envs.calculator import calculator
from agentrl_envs.calls import format_call, parse_calls
from agentrl_envs.tasks import Tasks

HUB_ID = "openai/gsm8k"


class Gsm8k(Tasks):
    """Grade-school maths problems, with a calculator."""

    def __init__(
        self,
        path: str | Path | None = None,
        test_path: str | Path | None = None,
        require_call: bool = True,
        max_turns: int = 10,
    ) -> None:
        if not path and not test_path:
            path = test_path = HUB_ID
        ending = "give the number with answer" if require_call else "end with #### and the number"
        super().__init__(
            path=path,
            test_path=test_path,
            part="main" if HUB_ID in (path, test_path) else None,
            prompt="question",
            grader="number",
            tools=[calculator],
            system=f"Solve the problem. Use the calculator for each step, then {ending}.",
            require_call=require_call,
            max_turns=max_turns,
        )

    def expert(self) -> str:
        """The solution's `<<16-3=13>>` notes are its calculator calls."""
        solution = self._accepted[0]
        made = [call for action in self._actions for call in parse_calls(action)]
        for expression in re.findall(r"<<([^=>]*)=", solution) if len(self._actions) + 1 < self.max_turns else ():
            if parse_calls(reply := format_call("calculator", expression=expression))[0] not in made:
                return reply
        return super().expert() if self.require_call else f"#### {super().expert()}"

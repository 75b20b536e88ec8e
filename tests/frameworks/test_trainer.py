"""transformers' Trainer on distilgpt2, which is downloaded on first use."""

import peft
import pytest
import torch
import transformers
from torch.testing import assert_close

import optstep.torch as optim

STEPS = 4


def make_model(lora):
    transformers.set_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    if not lora:
        return model
    config = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"], fan_in_fan_out=True)
    return peft.get_peft_model(model, config)


def run(make, lora, folder, resume=None):
    tokens = torch.randint(5000, (STEPS, 8), generator=torch.Generator().manual_seed(0))
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        logging_steps=1,
        save_strategy="no",
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        make_model(lora),
        arguments,
        train_dataset=[{"input_ids": row, "labels": row} for row in tokens],
        optimizer_cls_and_kwargs=(make, {"lr": 1e-3 if lora else 5e-5, "fused": True}),
        callbacks=[SaveHalfway()] if make is optim.AdamW else [],
    )
    trainer.train(resume)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return losses, trainer


class SaveHalfway(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_save = state.global_step == STEPS // 2


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
def test_has_the_losses_of_torch_and_resumes_exactly(lora, tmp_path):
    expected, _ = run(torch.optim.AdamW, lora, tmp_path)
    losses, trainer = run(optim.AdamW, lora, tmp_path)
    assert len(losses) == STEPS
    assert losses == pytest.approx(expected, rel=1e-4)
    trained = [param for param in trainer.model.parameters() if param.requires_grad]
    assert trainer.optimizer.optimizer.get("state_bytes") == sum(2 * p.nbytes + 8 for p in trained)

    resumed_losses, resumed = run(optim.AdamW, lora, tmp_path, f"{tmp_path}/checkpoint-2")
    assert resumed_losses == losses
    assert_close(resumed.model.state_dict(), trainer.model.state_dict(), rtol=0, atol=0)

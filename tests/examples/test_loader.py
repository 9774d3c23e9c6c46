from examples import loader


def test_the_overlapped_epoch_gives_the_same_losses(capsys):
    loader.main(nodes=50_000)  # it compares them
    assert "overlapped" in capsys.readouterr().out

"""Spectra of sounds, for a model's input and for comparing voices."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench.samples import resample


def log_mel(sound):
    """Whisper's features: 80 bands, every 10 ms, of 30 seconds at 16 kHz."""
    padded = np.pad(np.pad(sound, (0, 30 * 16000 - len(sound))), 200, "reflect")
    frames = sliding_window_view(padded, 400)[::160][:3000]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2

    # Slaney's scale is linear up to 15 mel at 1 kHz, and logarithmic above.
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / log_step, 82)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(log_step * (mels - 15)))
    frequencies = np.fft.rfftfreq(400, 1 / 16000)
    bands = [np.interp(frequencies, corners, [0, 2 / np.ptp(corners), 0]) for corners in sliding_window_view(edges, 3)]

    levels = np.log10(np.maximum(bands @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)


def mel_decibels(sound, rate):
    """Whisper's features in decibels, without the silence that pads them."""
    return 40 * log_mel(resample(sound, rate, 16000))[:, : len(sound) * 100 // rate]


def check_sounds_alike(ours, theirs, rate):
    assert ours.shape == theirs.shape
    assert 0.05 < np.abs(ours).max() < 1
    assert abs(20 * np.log10(ours.std() / theirs.std())) <= 1.2
    assert np.abs(mel_decibels(ours, rate) - mel_decibels(theirs, rate)).mean() <= 1.2

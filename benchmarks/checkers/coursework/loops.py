"""Convolution, pooling and recurrent layers, which fill arrays from `np.zeros` in loops."""

import numpy as np


def windows(shape, size, stride):
    for i, h, w, c in np.ndindex(shape):
        yield i, h, w, c, np.s_[i, h * stride : h * stride + size, w * stride : w * stride + size]


def conv_forward(A_prev, W, b, settings):
    pad, stride = settings["pad"], settings["stride"]
    padded = np.pad(A_prev, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
    sides = [(side - len(W)) // stride + 1 for side in padded.shape[1:3]]
    Z = np.zeros((len(A_prev), *sides, W.shape[3]))
    for i, h, w, c, window in windows(Z.shape, len(W), stride):
        Z[i, h, w, c] = np.sum(padded[window] * W[..., c]) + float(b[0, 0, 0, c])
    return Z, (padded, W, b, settings)


def conv_backward(dZ, cache):
    padded, W, b, settings = cache
    dpadded, dW, db = np.zeros(padded.shape), np.zeros(W.shape), np.zeros(b.shape)
    for i, h, w, c, window in windows(dZ.shape, len(W), settings["stride"]):
        g = dZ[i, h, w, c]
        dpadded[window] += W[..., c] * g  # slip: dpadded[window] = W[..., c] * g
        dW[..., c] += padded[window] * g  # slip: dW[..., c] += padded[window]
        db[..., c] += g  # slip: db[..., c] = g
    pad = settings["pad"]
    dA_prev = dpadded[:, pad:-pad, pad:-pad]  # slip: dA_prev = dpadded[:, 2 * pad :, 2 * pad :]
    return dA_prev, dW, db


def convolution(normal, labels):
    args = normal(2, 4, 4, 2), normal(3, 3, 2, 2), normal(1, 1, 1, 2), {"pad": 1, "stride": 2}
    return conv_forward, args, {"backward": conv_backward}


def pool_forward(A_prev, settings):
    size, stride = settings["size"], settings["stride"]
    sides = [(side - size) // stride + 1 for side in A_prev.shape[1:3]]
    A = np.zeros((len(A_prev), *sides, A_prev.shape[3]))
    for i, h, w, c, window in windows(A.shape, size, stride):
        A[i, h, w, c] = np.max(A_prev[window][..., c])
    return A, (A_prev, size, stride)


def pool_backward(dA, cache, mode="max"):
    A_prev, size, stride = cache
    dA_prev = np.zeros(A_prev.shape)
    for i, h, w, c, window in windows(dA.shape, size, stride):
        part = A_prev[window][..., c]
        share = (part == part.max()) * dA[i, h, w, c]  # slip: share = part * dA[i, h, w, c]
        dA_prev[(*window, c)] += share  # slip: dA_prev[(*window, c)] = share
    return dA_prev


def pooling(normal, labels):
    args = normal(2, 4, 3, 2), {"size": 2, "stride": 1}
    return pool_forward, args, {"backward": pool_backward}


def cell_forward(xt, a_prev, P):
    a_next = np.tanh(P["Wax"] @ xt + P["Waa"] @ a_prev + P["ba"])
    yt = P["Wya"] @ a_next
    return a_next, yt, (a_next, a_prev, xt, P)


def cell_backward(da_next, cache):
    a_next, a_prev, xt, P = cache
    dtanh = (1 - a_next**2) * da_next  # slip: dtanh = (1 - a_next) * da_next
    dxt = P["Wax"].T @ dtanh
    dWax = dtanh @ xt.T  # slip: dWax = da_next @ xt.T
    da_prev = P["Waa"].T @ dtanh  # slip: da_prev = P["Waa"] @ dtanh
    dWaa = dtanh @ a_prev.T  # slip: dWaa = dtanh @ a_next.T
    dba = dtanh.sum(axis=1, keepdims=True)
    return {"dxt": dxt, "da_prev": da_prev, "dWax": dWax, "dWaa": dWaa, "dba": dba}


def rnn_weights(normal):
    return {
        "Wax": normal(4, 3) / 2,
        "Waa": normal(4, 4) / 2,
        "ba": normal(4, 1),
        "Wya": normal(2, 4),
    }


def rnn_cell(normal, labels):
    args = normal(3, 5), normal(4, 5), rnn_weights(normal)
    return cell_forward, args, {"backward": cell_backward}


def rnn_forward(x, a0, P):
    a, caches, a_next = np.zeros((*a0.shape, x.shape[2])), [], a0
    for t in range(x.shape[2]):
        a_next, _, cache = cell_forward(x[:, :, t], a_next, P)
        a[:, :, t] = a_next
        caches.append(cache)
    return a, (caches, x, P)


def rnn_backward(da, cache):
    caches, x, P = cache
    grads = {f"d{name}": np.zeros(P[name].shape) for name in ("Wax", "Waa", "ba")}
    dx, carried = np.zeros(x.shape), np.zeros(da.shape[:2])
    for t in reversed(range(len(caches))):
        da_next = da[:, :, t] + carried  # slip: da_next = da[:, :, t] - carried
        step = cell_backward(da_next, caches[t])
        dx[:, :, t], carried = step["dxt"], step["da_prev"]
        for name in grads:
            grads[name] += step[name]  # slip: grads[name] = step[name] + 0
    return grads | {"dx": dx, "da0": carried}


def rnn(normal, labels):
    args = normal(3, 2, 4), normal(4, 2), rnn_weights(normal)
    return rnn_forward, args, {"backward": rnn_backward}


def lstm_forward(xt, a_prev, c_prev, P):
    both = np.zeros((len(a_prev) + len(xt), xt.shape[1]))
    both[: len(a_prev)], both[len(a_prev) :] = a_prev, xt
    ft = 1 / (1 + np.exp(-P["Wf"] @ both))
    it = 1 / (1 + np.exp(-P["Wi"] @ both))
    ot = 1 / (1 + np.exp(-P["Wo"] @ both))
    cct = np.tanh(P["Wc"] @ both)
    c_next = ft * c_prev + it * cct
    a_next = ot * np.tanh(c_next)
    return a_next, c_next, (both, c_prev, c_next, ft, it, ot, cct, P)


def lstm_backward(da_next, dc_next, cache):
    both, c_prev, c_next, ft, it, ot, cct, P = cache
    squashed = np.tanh(c_next)
    dc = dc_next + da_next * ot * (1 - squashed**2)  # slip: dc = da_next * ot * (1 - squashed**2)
    dot = da_next * squashed * ot * (1 - ot)  # slip: dot = da_next * c_next * ot * (1 - ot)
    dft = dc * c_prev * ft * (1 - ft)  # slip: dft = dc * c_prev
    dit = dc * cct * it * (1 - it)
    dcct = dc * it * (1 - cct**2)  # slip: dcct = dc * it * (1 - cct)
    grads = {"dWf": dft @ both.T, "dWo": dot @ both.T, "dWc": dcct @ both.T}
    grads["dWi"] = dit @ both.T  # slip: grads["dWi"] = dft @ both.T
    dboth = P["Wf"].T @ dft + P["Wi"].T @ dit + P["Wo"].T @ dot + P["Wc"].T @ dcct
    dc_prev = dc * ft  # slip: dc_prev = dc * it
    return grads | {"da_prev": dboth[: len(ft)], "dxt": dboth[len(ft) :], "dc_prev": dc_prev}


def lstm_cell(normal, labels):
    P = {f"W{gate}": normal(3, 5) / 2 for gate in "fioc"}
    return lstm_forward, (normal(2, 4), normal(3, 4), normal(3, 4), P), {"backward": lstm_backward}


CASES = [convolution, pooling, rnn_cell, rnn, lstm_cell]

"""Six STS3215 servos on a pseudo-terminal, which speak Feetech's serial protocol."""

import os
import select
import threading
import tty

MODEL, LOWEST, HIGHEST, GAIN, TORQUE, GOAL, PRESENT = 3, 9, 11, 21, 40, 42, 56
"""Addresses in a servo's memory."""
_PING, _READ, _WRITE, _SYNC_READ, _SYNC_WRITE = 0x01, 0x02, 0x03, 0x82, 0x83


class Servos:
    """Each jumps to its goal while its torque is on.

    `path` has the six positions after every move, and `commands` every goal that was sent to all six at once.
    `before_answer` is called when the positions are asked for.
    """

    def __init__(self, present, ranges):
        self._memory = {servo: bytearray(128) for servo in range(1, 7)}
        for servo, position, (lowest, highest) in zip(self._memory, present, ranges, strict=True):
            for address, value in {MODEL: 777, LOWEST: lowest, HIGHEST: highest, PRESENT: position}.items():
                self.set(servo, address, value)
        self.path, self.commands, self.torque_drops, self.before_answer = [list(present)], [], 0, lambda: None
        self._line, self._terminal = os.openpty()
        tty.setraw(self._terminal)
        self.port, self._running = os.ttyname(self._terminal), True
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        """Return once everything that was sent has been acted on."""
        if self._running:
            self._running = False
            self._thread.join()
            os.close(self._line)
            os.close(self._terminal)

    def set(self, servo, address, value):
        self._memory[servo][address : address + 2] = value.to_bytes(2, "little")

    def words(self, address):
        return [int.from_bytes(memory[address : address + 2], "little") for memory in self._memory.values()]

    def bytes(self, address):
        return [memory[address] for memory in self._memory.values()]

    def _serve(self):
        received = b""
        while (ready := select.select([self._line], [], [], 0.02)[0]) or self._running:
            received += os.read(self._line, 256) if ready else b""
            while len(received) > 3 and len(received) >= (end := 4 + received[3]):
                packet, received = received[:end], received[end:]
                assert (packet[:2], sum(packet[2:]) % 256) == (b"\xff\xff", 255)
                self._obey(packet[2], packet[4], packet[5:-1])

    def _obey(self, servo, instruction, data):
        if instruction == _PING:
            self._answer(servo)
        elif instruction == _READ:
            self._answer(servo, *data)
        elif instruction == _SYNC_READ:
            self.before_answer()
            for servo in data[2:]:
                self._answer(servo, *data[:2])
        elif instruction == _WRITE:
            self._write(servo, data[0], data[1:])
            self._answer(servo)
        elif instruction == _SYNC_WRITE:
            for start in range(2, len(data), 1 + data[1]):
                self._write(data[start], data[0], data[start + 1 : start + 1 + data[1]])
            self.commands.append(self.words(GOAL))
        for servo, (torque, goal) in enumerate(zip(self.bytes(TORQUE), self.words(GOAL), strict=True), 1):
            if torque:
                self.set(servo, PRESENT, goal)
        if self.words(PRESENT) != self.path[-1]:
            self.path.append(self.words(PRESENT))

    def _write(self, servo, address, data):
        self.torque_drops += address == TORQUE and self._memory[servo][TORQUE] > data[0]
        self._memory[servo][address : address + len(data)] = data

    def _answer(self, servo, address=0, length=0):
        body = bytes([servo, length + 2, 0]) + self._memory[servo][address : address + length]
        os.write(self._line, b"\xff\xff" + body + bytes([~sum(body) & 255]))

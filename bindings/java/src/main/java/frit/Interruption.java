package frit;

import java.nio.channels.AsynchronousCloseException;
import java.nio.channels.spi.AbstractInterruptibleChannel;
import java.util.function.Function;

/// Cancels one call when its thread is interrupted. A channel is the JDK's only way to hear of that during native code.
final class Interruption extends AbstractInterruptibleChannel {
    // Left to the cleaner, since the thread that interrupts may use it after the call.
    private final Handle cancel = (Handle) Items.call("Cancel.new");

    Object during(Function<Handle, Object> call) {
        begin();
        try {
            return call.apply(cancel);
        } finally {
            try {
                end(true);
            } catch (AsynchronousCloseException _) {
                // The call has said whether it was cut short, and the thread is still marked as interrupted.
            }
        }
    }

    @Override
    protected void implCloseChannel() {
        Items.call("Cancel.cancel", cancel);
    }
}

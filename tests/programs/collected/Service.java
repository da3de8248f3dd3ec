// Makes garbage without end. With "leak" it keeps some, with "buffers" it keeps native memory, and an argument with a
// slash is a library to load.
import java.nio.ByteBuffer;
import java.util.ArrayList;

public class Service {
    static final ArrayList<Object> kept = new ArrayList<>();
    static final Object[] recent = new Object[1000];

    static void keepBuffer() {
        kept.add(ByteBuffer.allocateDirect(100000));
    }

    public static void main(String[] arguments) throws InterruptedException {
        if (arguments[0].contains("/"))
            System.load(arguments[0]);
        System.out.println("ready");
        for (int count = 1;; count++) {
            long[] session = new long[100];
            recent[count % recent.length] = session;
            if (arguments[0].equals("leak") && count % 8 == 0)
                kept.add(session);
            if (count % 1000 == 0) {
                if (arguments[0].equals("buffers"))
                    keepBuffer();
                Thread.sleep(20);
            }
        }
    }
}

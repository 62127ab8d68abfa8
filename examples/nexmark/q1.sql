SELECT auction, bidder, price::DOUBLE * 0.908 AS price, time FROM bids
